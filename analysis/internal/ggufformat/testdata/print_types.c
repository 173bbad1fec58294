/* Prints the id, name, elements and bytes of each type that ggml has. */
#include <ggml.h>
#include <stdio.h>

int main(void) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        long long elements = ggml_blck_size(type);
        if (elements > 0) { /* a retired type has none */
            printf("%d %s %lld %zu\n", type, ggml_type_name(type), elements, ggml_type_size(type));
        }
    }
    return 0;
}
