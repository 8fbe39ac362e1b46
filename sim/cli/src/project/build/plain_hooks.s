# The atomic operations themselves, for instrumented programs that do not link the lab.
# Every symbol is weak, so that the lab's own wins wherever it is linked.
#
# A preloaded library cannot replace a symbol that the executable defines. So each hook jumps
# through a table, and before `main` the library's own hooks are put there, if there are any.

.section .data.lastorders_hooks, "aw", @progbits
.balign 8
.Lfirst_hook:

.macro hook name
    .pushsection .rodata.lastorders_hooks, "a", @progbits
.Lname\name:
    .asciz "__tsan_atomic\name"
    .popsection
    .pushsection .data.lastorders_hooks, "aw", @progbits
.Lslot\name:
    .quad .Lplain\name, .Lname\name
    .popsection
    .weak __tsan_atomic\name
    .type __tsan_atomic\name, @function
__tsan_atomic\name:
    jmp qword ptr [rip + .Lslot\name]
.Lplain\name:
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
    xchg [rdi], \first
    ret
    hook \bits\()_exchange
    mov rax, rsi
    xchg [rdi], \result
    ret
    hook \bits\()_fetch_sub
    mov rax, rsi
    neg rax
    lock xadd [rdi], \result
    ret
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

# `atomic-expand` calls this for that operation, in a function that may not assume the instruction.
.weak __atomic_compare_exchange_16
.type __atomic_compare_exchange_16, @function
__atomic_compare_exchange_16:
    push rbx
    mov rbx, rdx
    mov rax, [rsi]
    mov rdx, [rsi + 8]
    lock cmpxchg16b [rdi]
    mov [rsi], rax
    mov [rsi + 8], rdx
    sete al
    pop rbx
    ret

hook _thread_fence
    mfence
    ret
hook _signal_fence
    ret

.section .data.lastorders_hooks, "aw", @progbits
.Lpast_hooks:

.text
.Lfind_hooks:
    push rbx
    lea rbx, [rip + .Lfirst_hook]
2:  mov rdi, -1 # RTLD_NEXT
    mov rsi, [rbx + 8]
    call qword ptr [rip + dlsym@GOTPCREL]
    test rax, rax
    jnz 3f
    # Without the first, there is no library.
    lea rax, [rip + .Lfirst_hook]
    cmp rbx, rax
    je 5f
    jmp 4f
3:  mov [rbx], rax
4:  add rbx, 16
    lea rax, [rip + .Lpast_hooks]
    cmp rbx, rax
    jne 2b
5:  pop rbx
    ret

.section .init_array, "aw", @init_array
.balign 8
.quad .Lfind_hooks
.text
