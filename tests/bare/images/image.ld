/* QEMU loads the whole image into zeroed RAM, so nothing is copied or cleared at start. */
ENTRY(_start)

SECTIONS {
    . = RAM_START;
    .text : { KEEP(*(.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : { *(.data .data.* .sdata .sdata.* .got) }
    .bss (NOLOAD) : { *(.bss .bss.* .sbss .sbss.*) }
    .stack (NOLOAD) : ALIGN(16) { . += 256K; STACK_TOP = .; }
    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .eh_frame .eh_frame_hdr) }
}
