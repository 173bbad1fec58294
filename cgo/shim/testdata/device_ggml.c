// Stands in for a ggml whose router runs on a GPU: the selection's data pointer
// cannot be read. With -DFORK, its tensors have another layout.
#include <stdlib.h>
#include <string.h>

#include "../csrc/llama_abi.h"

#define ROWS 700
#define EXPERTS 8
#define TOP_K 2

struct tensor {
    int32_t type;
    void *buffer;
    int64_t ne[4];
    size_t nb[4];
#ifdef FORK
    void *extra;
#endif
    char unread[168];
    void *data;
    char name[64];
};

static int32_t device[ROWS][EXPERTS];
static abi_eval_callback callback;
static void *user_data;

const char *ggml_get_name(const struct tensor *t) {
    return t->name;
}

void *ggml_get_data(const struct tensor *t) {
    return t->data;
}

int64_t ggml_nelements(const struct tensor *t) {
    return t->ne[0] * t->ne[1];
}

const char *ggml_backend_buffer_name(void *buffer) {
    return buffer;
}

bool ggml_backend_buffer_is_host(void *buffer) {
    return !buffer;
}

void ggml_backend_tensor_get(const struct tensor *t, void *to, size_t offset, size_t size) {
    if (offset + size > (ROWS - 1) * t->nb[1] + TOP_K * sizeof(int32_t))
        abort(); // as ggml does
    memcpy(to, (char *)device + offset, size);
}

void ggml_backend_sched_set_eval_callback(void *handle, abi_eval_callback function, void *data) {
    (void)handle;
    callback = function;
    user_data = data;
}

int ggml_backend_sched_graph_compute_async(void *handle, void *node) {
    (void)handle;
    return callback && callback(node, true, user_data) && !callback(node, false, user_data);
}

// Token t chooses the experts t mod 8 and (t + 1) mod 8.
int run_pass(void) {
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < EXPERTS; i++)
            device[row][i] = (row + i) % EXPERTS;
    struct tensor selection = {.type = ABI_TYPE_I32,
                               .buffer = "GPU0",
                               .ne = {TOP_K, ROWS, 1, 1},
                               .nb = {sizeof(int32_t), sizeof device[0]},
                               .data = (void *)8,
                               .name = "ffn_moe_topk-1"};
    ggml_backend_sched_set_eval_callback(device, NULL, NULL);
    return ggml_backend_sched_graph_compute_async(device, &selection);
}
