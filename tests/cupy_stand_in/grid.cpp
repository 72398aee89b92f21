// Runs a kernel's threads one after another. Where it has barriers, each thread has its own stack.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

struct Index { unsigned x; };
typedef void (*Entry)(unsigned long long*);
const int MOST_THREADS = 1024, STACK_BYTES = 1 << 16, FINISHED = -1;

extern "C" { Index threadIdx, blockIdx, gridDim; }
static Entry entry;
static unsigned long long* arguments;
static jmp_buf scheduler, threads[MOST_THREADS];
static int waiting_at, started;

extern "C" void barrier(int line) {
  waiting_at = line;
  if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1);
}

static void thread_main() {
  for (;;) {
    barrier(FINISHED);
    entry(arguments);
  }
}

static __attribute__((noinline)) void start(int thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, thread_main, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static __attribute__((noinline)) void resume() {
  if (!_setjmp(scheduler)) _longjmp(threads[threadIdx.x], 1);
}

// A GPU promises no order, so the caller varies it. False if threads meet at different barriers.
extern "C" bool launch(
    Entry kernel, unsigned long long* given, int blocks, int size, bool has_barriers, bool backwards) {
  entry = kernel, arguments = given, gridDim.x = blocks;
  while (has_barriers && started < size) start(started++);
  for (int block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    int first;
    do {
      first = waiting_at = FINISHED;
      for (int thread = 0; thread < size; ++thread) {
        threadIdx.x = backwards ? size - 1 - thread : thread;
        has_barriers ? resume() : entry(arguments);
        if (thread == 0) first = waiting_at;
        if (waiting_at != first) return started = 0, false;
      }
    } while (first != FINISHED);
  }
  return true;
}
