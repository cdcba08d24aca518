#include "textflag.h"

// The System V ABI has the callee preserve BX, so it can hold Go's stack
// pointer. A signal that arrives meanwhile runs on the thread's signal stack,
// and the runtime does not preempt code that it does not know.
TEXT ·call(SB), NOSPLIT|NOFRAME, $0-56
	MOVQ stack+0(FP), R10
	MOVQ f+8(FP), AX
	MOVQ array+16(FP), DI
	MOVQ count+24(FP), SI
	MOVQ a+32(FP), DX
	MOVQ b+40(FP), CX
	MOVQ SP, BX
	MOVQ R10, SP
	CALL AX
	MOVQ BX, SP
	MOVQ AX, ret+48(FP)
	RET
