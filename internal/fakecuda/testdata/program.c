// A stand-in for a CUDA program. It follows the script that its argument names;
// script.go describes the lines.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "standin.h"

int cuInit(unsigned flags);

// CUPTI's names stay valid until they have been delivered.
static const char *keep(const char *name) {
    static char names[64 << 20], *next = names;
    assert(next + strlen(name) < names + sizeof names - 1);
    const char *kept = next;
    next = stpcpy(next, name) + 1;
    return kept;
}

static void submit(const char *line) {
    struct activity a = {0};
    int action, used = 0;
    sscanf(line, "%d %lld %lld %lld %lld %u %u %u %u %u %u %d %d %d %d %d %d %n", &action, &a.start,
           &a.duration, &a.bytes, &a.node, &a.device, &a.stream, &a.correlation, &a.graph,
           &a.detail, &a.thread, &a.grid[0], &a.grid[1], &a.grid[2], &a.block[0], &a.block[1],
           &a.block[2], &used);
    assert(used);
    a.action = action;
    a.name = line[used] ? keep(line + used) : NULL;
    standin_submit(&a);
}

static long long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

// The names are as long as those of templated kernels.
static void flood(long long count, long long per_second) {
    static char names[64][256];
    static long long serial;
    for (int i = 0; i < 64 && !serial; i++)
        snprintf(names[i], sizeof names[i], "flood_%0240d", i);
    for (long long i = 0, began = now(); i < count; i++, serial++) {
        standin_submit(&(struct activity){.action = KERNEL,
                                          .start = 1 + 500 * serial,
                                          .duration = 100 + serial * serial % 397,
                                          .stream = 7,
                                          .correlation = 1 + serial / 640,
                                          .name = names[serial % 64]});
        long long ahead =
            per_second && i % 4096 == 0 ? i * 1000000000 / per_second - (now() - began) : 0;
        if (ahead > 0)
            usleep(ahead / 1000);
    }
}

static void start_nvtx(void) {
    int (*initialize)(void *) = (int (*)(void *))dlsym(
        dlopen(getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY), "InitializeInjectionNvtx2");
    assert(initialize((void *)start_nvtx) == 1);
}

static void follow(const char *path);

static void obey(char *line) {
    char *rest = strchrnul(line, ' ');
    long long count, rate;
    int status;
    if (*rest)
        *rest++ = '\0';
    if (!strcmp(line, "do")) {
        submit(rest);
    } else if (!strcmp(line, "init")) {
        assert(cuInit(0) == 0);
    } else if (!strcmp(line, "nvtx")) {
        start_nvtx();
    } else if (!strcmp(line, "load")) {
        assert(dlopen(rest, RTLD_LAZY));
    } else if (!strcmp(line, "flood") && sscanf(rest, "%lld %lld", &count, &rate) == 2) {
        flood(count, rate);
    } else if (!strcmp(line, "fork")) {
        if (fork() == 0) {
            follow(rest);
            exit(0);
        }
        assert(wait(&status) > 0 && status == 0);
    } else if (!strcmp(line, "run")) {
        assert(system(rest) == 0);
    } else if (!strcmp(line, "sleep")) {
        usleep(1000 * atoi(rest));
    } else if (!strcmp(line, "exit")) {
        exit(atoi(rest));
    } else if (!strcmp(line, "_exit")) {
        _exit(0);
    } else if (!strcmp(line, "kill")) {
        raise(SIGKILL);
    } else {
        assert(!*line);
    }
}

static void follow(const char *path) {
    FILE *script = fopen(path, "re");
    char *text = NULL;
    size_t size = 0;
    // All is read first, since a forked child would share the position.
    assert(script && getdelim(&text, &size, '\0', script) > 0);
    fclose(script);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        obey(line);
    free(text);
}

int main(int argc, char **argv) {
    assert(argc >= 2);
    follow(argv[1]);
    return 0;
}
