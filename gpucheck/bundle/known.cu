// Does a known amount of work on the first GPU, times its kernels with CUDA events, and prints
// both as JSON. The kernels are long, so the gaps between them are a small part of that time.
#include <cstdio>
#include <cstdlib>

#include <cuda_runtime.h>

#define MUST(call)                                                                                 \
    do {                                                                                           \
        cudaError_t status = (call);                                                               \
        if (status != cudaSuccess) {                                                               \
            fprintf(stderr, "%s: %s\n", #call, cudaGetErrorString(status));                        \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

constexpr int eager_kernels = 200, graph_nodes = 10, replays = 50, copies = 3;
constexpr long long kernel_cycles = 2000000;
constexpr size_t copy_bytes = 1 << 20;

__global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}

static void launch(cudaStream_t stream, int kernels, long long cycles) {
    for (int i = 0; i < kernels; i++)
        spin<<<1, 32, 0, stream>>>(cycles);
    MUST(cudaGetLastError());
}

int main() {
    cudaStream_t stream;
    cudaEvent_t start, end;
    void *host, *device;
    MUST(cudaStreamCreate(&stream));
    MUST(cudaEventCreate(&start));
    MUST(cudaEventCreate(&end));
    MUST(cudaMallocHost(&host, copy_bytes));
    MUST(cudaMalloc(&device, copy_bytes));
    MUST(cudaMemsetAsync(device, 0, copy_bytes, stream));
    for (int i = 0; i < copies; i++)
        MUST(cudaMemcpyAsync(device, host, copy_bytes, cudaMemcpyHostToDevice, stream));
    launch(stream, 1, 0); // loads the kernel before the clock starts

    cudaGraph_t graph;
    cudaGraphExec_t replay;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch(stream, graph_nodes, kernel_cycles);
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaGraphInstantiateWithFlags(&replay, graph, 0));

    MUST(cudaEventRecord(start, stream));
    launch(stream, eager_kernels, kernel_cycles);
    for (int i = 0; i < replays; i++)
        MUST(cudaGraphLaunch(replay, stream));
    MUST(cudaEventRecord(end, stream));
    MUST(cudaEventSynchronize(end));
    float milliseconds;
    MUST(cudaEventElapsedTime(&milliseconds, start, end));

    printf("{\"kernels\": %d, \"graph_launches\": %d, \"graph_kernels\": %d, \"memcpys\": %d, "
           "\"memsets\": 1, \"host_to_device_bytes\": %zu, \"kernel_ns\": %.0f}\n",
           1 + eager_kernels + graph_nodes * replays, replays, graph_nodes * replays, copies,
           copies * copy_bytes, milliseconds * 1e6);
    return 0;
}
