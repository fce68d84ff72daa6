#include "go_asm.h"
#include "textflag.h"

// The offset of RIP in ucontext_t.
#define CONTEXT_PC 168

// void handler(int sig, siginfo_t *info, ucontext_t *context), by the C calling convention.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	LEAQ ·shared(SB), R8
	CMPL siginfo_code(SI), $const_trapPerf
	JEQ  ours
	MOVQ state_previous(R8), AX
	JMP  AX

ours:
	LOCK
	INCQ state_active(R8)
	MOVQ state_wake(R8), DI
	CMPQ DI, $0
	JLT  done

claim:
	// Tail is loaded first, so that it cannot have passed this head.
	MOVQ state_tail(R8), R10
	MOVQ state_head(R8), AX
	LEAQ 1(AX), R9
	ADDQ $const_QueueSize, R10
	CMPQ AX, R10
	JCC  done                       // full
	LOCK
	CMPXCHGQ R9, state_head(R8)
	JNE  claim

	ANDQ  $(const_QueueSize-1), AX
	IMULQ $slot__size, AX
	LEAQ  state_slots(R8)(AX*1), R10
	MOVQ  (siginfo_fields+Fields_Addr)(SI), AX
	MOVQ  AX, (slot_signal+Fields_Addr)(R10)
	MOVQ  (siginfo_fields+Fields_Data)(SI), AX
	MOVQ  AX, (slot_signal+Fields_Data)(R10)
	MOVQ  (siginfo_fields+Fields_Type)(SI), AX // and Flags
	MOVQ  AX, (slot_signal+Fields_Type)(R10)
	MOVQ  CONTEXT_PC(DX), AX
	MOVQ  AX, (slot_signal+Signal_PC)(R10)
	MOVL  $const_sysGettid, AX
	SYSCALL
	MOVQ  AX, (slot_signal+Signal_TID)(R10)
	MOVQ  R9, slot_filled(R10)

	LEAQ state_one(R8), SI
	MOVL $8, DX
	MOVL $const_sysWrite, AX
	SYSCALL

done:
	LOCK
	DECQ state_active(R8)
	RET

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
