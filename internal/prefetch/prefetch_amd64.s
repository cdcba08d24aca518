#include "textflag.h"

// func lines(base unsafe.Pointer, offsets []uintptr)
TEXT ·lines(SB), NOSPLIT, $0-32
	MOVQ base+0(FP), AX
	MOVQ offsets_base+8(FP), SI
	MOVQ offsets_len+16(FP), CX
	LEAQ (SI)(CX*8), CX
	JMP  check

next:
	MOVQ       (SI), DX
	PREFETCHT0 (AX)(DX*1)
	ADDQ       $8, SI

check:
	CMPQ SI, CX
	JNE  next
	RET
