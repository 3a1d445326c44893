    .section .start, "ax"
    .global _start
_start:
    // Stop trapping floating-point and vector instructions.
    mov x0, #3 << 20
    msr cpacr_el1, x0
    isb
    ldr x0, =STACK_TOP
    mov sp, x0
    bl image_main
    .ltorg
