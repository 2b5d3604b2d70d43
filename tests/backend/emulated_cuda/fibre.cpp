#include "fibre.h"

#include <sys/mman.h>
#include <unistd.h>

#ifdef EMULATION_HAS_ASAN
#include <sanitizer/common_interface_defs.h>
#endif

#include "block.h"

enum { STACK_BYTES = 256 << 10, CACHE_LINE = 64 };

static fibre *leaving;

static void arrive([[maybe_unused]] void *fake_stack)
{
#ifdef EMULATION_HAS_ASAN
    __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack, &leaving->stack_bytes);
#endif
}

/* A new fibre takes its work from here and switches straight back. */
static void (*first_work)();
static fibre *newest;

static void start()
{
    arrive(nullptr);
    void (*const work)() = first_work;
    fibre_switch(newest, leaving);
    work();
}

#ifdef __x86_64__

/* swapcontext would make a system call for the signal mask. */
extern "C" void fibre_swap_stacks(void **from, void *to);
asm(R"(
    .pushsection .text
    .p2align 4
    .type fibre_swap_stacks, @function
fibre_swap_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

static void prepare(fibre *made, uint8_t *stack, size_t bytes)
{
    enum { SAVED_REGISTERS = 6 };
    void **entry = (void **)(stack + bytes) - 2; /* below a return address of zero */
    *entry = (void *)start;
    made->stack_pointer = entry - SAVED_REGISTERS;
}

static void swap(fibre *from, fibre *to)
{
    fibre_swap_stacks(&from->stack_pointer, to->stack_pointer);
}

#else

static void prepare(fibre *made, uint8_t *stack, size_t bytes)
{
    getcontext(&made->context);
    made->context.uc_stack.ss_sp = stack;
    made->context.uc_stack.ss_size = bytes;
    makecontext(&made->context, start, 0);
}

static void swap(fibre *from, fibre *to)
{
    swapcontext(&from->context, &to->context);
}

#endif

void fibre_make(fibre *made, void (*work)())
{
    const size_t guard = (size_t)getpagesize();
    uint8_t *pages = (uint8_t *)mmap(nullptr, guard + STACK_BYTES, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, guard, PROT_NONE) != 0)
        emulation_fail("no memory for a stack");
    made->stack = pages + guard;
    made->stack_bytes = STACK_BYTES;

    /* The tops of the stacks would otherwise all fall in the same few cache sets. */
    static size_t n_made;
    prepare(made, pages + guard, STACK_BYTES - n_made++ * 5 % 64 * CACHE_LINE);
    first_work = work;
    newest = made;
    fibre maker = {};
    fibre_switch(&maker, made);
}

void fibre_switch(fibre *from, fibre *to)
{
    void *fake_stack = nullptr;
    leaving = from;
#ifdef EMULATION_HAS_ASAN
    __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
#endif
    swap(from, to);
    arrive(fake_stack);
}
