    .section .start, "ax"
    .word STACK_TOP
    .word _start

    .global _start
    .thumb_func
_start:
    @ Give full access to the FPU, in CPACR.
    ldr r0, =0xe000ed88
    ldr r1, =0xf << 20
    str r1, [r0]
    dsb
    isb
    bl image_main
    .ltorg
