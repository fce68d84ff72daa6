#include "go_asm.h"
#include "textflag.h"

// The offset of the PC in ucontext_t.
#define CONTEXT_PC 440

// void handler(int sig, siginfo_t *info, ucontext_t *context), by the C calling convention.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD $·shared(SB), R9
	MOVW siginfo_code(R1), R3
	CMPW $const_trapPerf, R3
	BEQ  ours
	MOVD state_previous(R9), R16
	B    (R16)

ours:
	ADD $state_active, R9, R10

enter:
	LDAXR (R10), R3
	ADD   $1, R3
	STLXR R3, (R10), R4
	CBNZW R4, enter
	ADD   $state_wake, R9, R3
	LDAR  (R3), R11
	TBNZ  $63, R11, leave

	ADD $state_tail, R9, R5
	ADD $state_head, R9, R6

claim:
	// Tail is loaded first, so that it cannot have passed this head.
	LDAR  (R5), R4
	ADD   $const_QueueSize, R4
	LDAXR (R6), R3
	CMP   R4, R3
	BHS   leave                     // full
	ADD   $1, R3, R12
	STLXR R12, (R6), R4
	CBNZW R4, claim

	AND  $(const_QueueSize-1), R3
	MOVD $slot__size, R4
	MUL  R4, R3
	ADD  $state_slots, R9, R13
	ADD  R3, R13
	MOVD (siginfo_fields+Fields_Addr)(R1), R3
	MOVD R3, (slot_signal+Fields_Addr)(R13)
	MOVD (siginfo_fields+Fields_Data)(R1), R3
	MOVD R3, (slot_signal+Fields_Data)(R13)
	MOVD (siginfo_fields+Fields_Type)(R1), R3 // and Flags
	MOVD R3, (slot_signal+Fields_Type)(R13)
	MOVD CONTEXT_PC(R2), R3
	MOVD R3, (slot_signal+Signal_PC)(R13)
	MOVD $const_sysGettid, R8
	SVC
	MOVD R0, (slot_signal+Signal_TID)(R13)
	ADD  $slot_filled, R13
	STLR R12, (R13)

	MOVD R11, R0
	ADD  $state_one, R9, R1
	MOVD $8, R2
	MOVD $const_sysWrite, R8
	SVC

leave:
	LDAXR (R10), R3
	SUB   $1, R3
	STLXR R3, (R10), R4
	CBNZW R4, leave
	RET

// func handlerAddress() uintptr
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	MOVD $handler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
