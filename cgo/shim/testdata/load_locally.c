// Opens a library as Python does, hidden from RTLD_NEXT, and runs its pass.
#include <dlfcn.h>

int main(int argc, char **argv) {
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : 0;
    int (*run_pass)(void) = library ? (int (*)(void))dlsym(library, "run_pass") : 0;
    return run_pass ? run_pass() : 2;
}
