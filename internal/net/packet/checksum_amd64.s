#include "textflag.h"

// Lanes have no carry. So Y0 and Y1 add whole words and may wrap, while Y2 and
// Y3 add their high halves. The sum of the low halves follows from the two.

#define BEGIN \
	VPXOR Y0, Y0, Y0; \
	VPXOR Y1, Y1, Y1; \
	VPXOR Y2, Y2, Y2; \
	VPXOR Y3, Y3, Y3; \
	XORQ  AX, AX

#define LOAD \
	VMOVDQU (SI)(AX*1), Y4; \
	VMOVDQU 32(SI)(AX*1), Y5

#define ADD \
	VPADDQ Y4, Y0, Y0;  \
	VPADDQ Y5, Y1, Y1;  \
	VPSRLQ $32, Y4, Y4; \
	VPSRLQ $32, Y5, Y5; \
	VPADDQ Y4, Y2, Y2;  \
	VPADDQ Y5, Y3, Y3;  \
	ADDQ   $64, AX

#define END \
	VPADDQ       Y1, Y0, Y0;    \
	VPADDQ       Y3, Y2, Y2;    \
	VPSLLQ       $32, Y2, Y3;   \
	VPSUBQ       Y3, Y0, Y0;    \
	VPADDQ       Y2, Y0, Y0;    \
	VEXTRACTI128 $1, Y0, X1;    \
	VPADDQ       X1, X0, X0;    \
	VPSHUFD      $0x4e, X0, X1; \
	VPADDQ       X1, X0, X0;    \
	VMOVQ        X0, AX;        \
	VZEROUPPER

// func sumBlocks(data []byte) uint64
TEXT ·sumBlocks(SB), NOSPLIT, $0-32
	MOVQ data_base+0(FP), SI
	MOVQ data_len+8(FP), CX
	BEGIN

loop:
	LOAD
	ADD
	CMPQ AX, CX
	JB   loop
	END
	MOVQ AX, ret+24(FP)
	RET

// func copyBlocks(to *byte, data []byte) uint64
TEXT ·copyBlocks(SB), NOSPLIT, $0-40
	MOVQ to+0(FP), DI
	MOVQ data_base+8(FP), SI
	MOVQ data_len+16(FP), CX
	BEGIN

loop:
	LOAD
	VMOVDQU Y4, (DI)(AX*1)
	VMOVDQU Y5, 32(DI)(AX*1)
	ADD
	CMPQ    AX, CX
	JB      loop
	END
	MOVQ    AX, ret+32(FP)
	RET
