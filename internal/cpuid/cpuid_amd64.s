//go:build !purego

#include "textflag.h"

// func query(leaf uint32) (eax, ebx, ecx uint32)
TEXT ·query(SB), NOSPLIT, $0-20
	MOVL leaf+0(FP), AX
	XORL CX, CX
	CPUID
	MOVL AX, eax+8(FP)
	MOVL BX, ebx+12(FP)
	MOVL CX, ecx+16(FP)
	RET
