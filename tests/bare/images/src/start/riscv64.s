    .section .start, "ax"
    .global _start
_start:
    # Turn the FPU on.
    li t0, 1 << 13
    csrs mstatus, t0
    la sp, STACK_TOP
    call image_main
