# The atomic operations themselves, for instrumented programs that do not link the lab.
# Every symbol is weak, so that the lab's own wins wherever it is linked.

.macro hook name
    .weak __tsan_atomic\name
    .type __tsan_atomic\name, @function
__tsan_atomic\name:
.endm

.macro bitwise name, instruction, old, new, invert=0
    hook \name
    mov \old, [rdi]
2:  mov rcx, rax
    \instruction rcx, rsi
    .if \invert
    not rcx
    .endif
    lock cmpxchg [rdi], \new
    jne 2b
    ret
.endm

# The registers are rax, rsi, rdx and rcx at this width.
.macro hooks bits, result, first, second, spare
    hook \bits\()_load
    mov \result, [rdi]
    ret
    hook \bits\()_store
    hook \bits\()_exchange
    mov rax, rsi
    xchg [rdi], \result
    ret
    hook \bits\()_fetch_sub
    neg rsi
    hook \bits\()_fetch_add
    mov rax, rsi
    lock xadd [rdi], \result
    ret
    hook \bits\()_compare_exchange_val
    mov \result, \first
    lock cmpxchg [rdi], \second
    ret
    bitwise \bits\()_fetch_and, and, \result, \spare
    bitwise \bits\()_fetch_or, or, \result, \spare
    bitwise \bits\()_fetch_xor, xor, \result, \spare
    bitwise \bits\()_fetch_nand, and, \result, \spare, 1
.endm

.text
hooks 8, al, sil, dl, cl
hooks 16, ax, si, dx, cx
hooks 32, eax, esi, edx, ecx
hooks 64, rax, rsi, rdx, rcx

# Stable Rust has no other operation of this width.
hook 128_compare_exchange_val
    push rbx
    mov rax, rsi
    mov rbx, rcx
    mov rcx, r8
    lock cmpxchg16b [rdi]
    pop rbx
    ret

hook _thread_fence
    mfence
hook _signal_fence
    ret
