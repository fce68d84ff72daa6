// cflags: -O1 -static -nostdlib -no-pie
//go:build amd64

// Instructions that single-stepping shows differently from a trace. Each runs
// exactly once, in the order written, so a disassembly is the truth.

__asm__(".globl _start\n"
	"_start:\n"
	"	lea -64(%rsp), %rdi\n"
	"	mov $20, %ecx\n"
	"	rep stosb\n"
	"	mov %ss, %eax\n"
	"	mov %eax, %ss\n"
	"	nop\n"
	"	call 1f\n"
	"1:	pop %rax\n"
	"	pushf\n"
	"	mov (%rsp), %ebx\n"
	"	popf\n"
	"	push $0x23\n" // to 32-bit code and back
	"	push $2f\n"
	"	lretq\n"
	"2:	.byte 0x40\n" // inc %eax, but only here
	"	.byte 0xea; .long 3f; .word 0x33\n"
	"3:	shr $8, %ebx\n" // exit with the trap flag that PUSHF saw
	"	and $1, %ebx\n"
	"	mov %ebx, %edi\n"
	"	mov $231, %eax\n"
	"	syscall\n");
