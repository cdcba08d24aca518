#include "textflag.h"

// EACH runs an instruction on each offset, in DX, from the base in AX.
#define EACH(instruction) \
	MOVQ base+0(FP), AX         \
	MOVQ offsets_base+8(FP), SI \
	MOVQ offsets_len+16(FP), CX \
	LEAQ (SI)(CX*8), CX         \
	JMP  check                  \
next:                           \
	MOVQ (SI), DX               \
	instruction                 \
	ADDQ $8, SI                 \
check:                          \
	CMPQ SI, CX                 \
	JNE  next                   \
	RET

// The assembler has no name for PREFETCHW (AX)(DX*1).
#define PREFETCHW BYTE $0x0f; BYTE $0x0d; BYTE $0x0c; BYTE $0x10

// func lines(base unsafe.Pointer, offsets []uintptr)
TEXT ·lines(SB), NOSPLIT, $0-32
	EACH(PREFETCHT0 (AX)(DX*1))

// func toWrite(base unsafe.Pointer, offsets []uintptr)
TEXT ·toWrite(SB), NOSPLIT, $0-32
	EACH(PREFETCHW)
