/* Stacks that take turns on one thread. */
#pragma once

#include <stddef.h>

#ifndef __x86_64__
#include <ucontext.h>
#endif

/* A zeroed one stands for the thread's own stack. */
struct fibre {
#ifdef __x86_64__
    void *stack_pointer;
#else
    ucontext_t context;
#endif
    const void *stack;
    size_t stack_bytes;
};

/* `work` never returns, and the stack is never freed. */
void fibre_make(fibre *made, void (*work)());
void fibre_switch(fibre *from, fibre *to);
