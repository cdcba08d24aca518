#include "go_asm.h"
#include "textflag.h"

// A buffer has its flags and then, at 12, its length in 16 bytes.
#define ADD(buffer) \
	VMOVDQU Buffer_Flags(buffer), X0 \
	VPOR    X0, X1, X1               \
	VPMINUD X0, X2, X2               \
	VPMAXUD X0, X3, X3               \
	VPADDD  X0, X4, X4

// func surveyKernel(frames []*Buffer) Survey
TEXT ·surveyKernel(SB), NOSPLIT, $0-48
	MOVQ     frames_base+0(FP), SI
	MOVQ     frames_len+8(FP), CX
	VPXOR    X1, X1, X1
	VPCMPEQD X2, X2, X2
	VPXOR    X3, X3, X3
	VPXOR    X4, X4, X4
	TESTL    $1, CX
	JEQ      pair
	MOVQ     -8(SI)(CX*8), AX
	ADD(AX)
	DECL     CX

	PCALIGN $32
pair:
	MOVQ -8(SI)(CX*8), AX
	MOVQ -16(SI)(CX*8), BX
	ADD(AX)
	ADD(BX)
	SUBL $2, CX
	JNE  pair

	VPEXTRD $3, X4, AX
	MOVQ    AX, ret_Bytes+24(FP)
	VPEXTRD $3, X2, AX
	MOVL    AX, ret_Shortest+32(FP)
	VPEXTRD $3, X3, AX
	MOVL    AX, ret_longest+36(FP)
	VMOVQ   X1, ret_flags+40(FP)
	RET
