#include "go_asm.h"
#include "textflag.h"

#define TTL_KEEP (Program_Rewrite+Rewrite_ttlKeep)(R10)
#define TTL_ADD  (Program_Rewrite+Rewrite_ttlAdd)(R10)

// func sortFrames(x *Exits, code unsafe.Pointer, frames []*packet.Buffer, programs *ProgramRef) (taken uint64, edits Edits)
TEXT ·sortFrames(SB), NOSPLIT, $0-57
	MOVQ x+0(FP), R8
	MOVQ code+8(FP), R9
	MOVQ frames_base+16(FP), SI
	MOVQ frames_len+24(FP), CX
	MOVQ programs+40(FP), DI
	LEAQ (SI)(CX*8), SI
	LEAQ (DI)(CX*4), DI
	NEGQ CX
	XORL R12, R12 // taken
	XORL R13, R13 // edits

	PCALIGN $32
frame:
	MOVL  (DI)(CX*4), R10
	LEAQ  (R9)(R10*8), R10
	MOVQ  (SI)(CX*8), R11
	MOVL  Program_Edits(R10), AX
	ORL   AX, R13
	TESTB $const_EditHeaders, AX
	JEQ   queue

	// The addresses come last, as a load of the type would wait long for that store.
	MOVWLZX const_bufferStart(R11), R14
	ADDQ    (R11), R14
	VMOVDQU (R14), X0
	VPAND   (Program_Rewrite+Rewrite_keep)(R10), X0, X0
	VPOR    (Program_Rewrite+Rewrite_store)(R10), X0, X0
	CMPL    TTL_KEEP, $0xff // and nothing to add
	JEQ     addresses
	MOVWLZX const_bufferL3(R11), DX
	TESTL   DX, DX
	JEQ     addresses
	ADDQ    R14, DX
	CMPW    -2(DX), $const_loadedIPv4
	JNE     notIPv4

	// As packet.IPv4.SetTTL.
	MOVBLZX 8(DX), AX
	MOVWLZX 10(DX), BX
	ADDL    AX, BX
	ANDB    TTL_KEEP, AX
	ADDB    TTL_ADD, AX
	MOVB    AX, 8(DX)
	SUBL    AX, BX
	CMPL    BX, $0xffff
	JCC     wrap

checksum:
	MOVW BX, 10(DX)

addresses:
	VMOVDQU X0, (R14)

queue:
	MOVL   Program_Exit(R10), AX
	IMUL3L $ExitQueue__size, AX, DX
	MOVL   (Exits_queues+ExitQueue_count)(R8)(DX*1), BX
	ADDQ   R8, DX
	TESTL  BX, BX
	JEQ    list

add:
	MOVQ R11, (Exits_queues+ExitQueue_frames)(DX)(BX*8)
	INCL BX
	MOVL BX, (Exits_queues+ExitQueue_count)(DX)
	CMPL AX, $const_ExitInterpreter
	ADCQ R12, R12
	INCQ CX
	JNE  frame
	MOVQ R12, taken+48(FP)
	MOVB R13, edits+56(FP)
	RET

notIPv4:
	MOVWLZX -2(DX), AX
	CMPL    AX, $const_loadedIPv6
	JNE     addresses
	MOVBLZX 7(DX), AX
	ANDB    TTL_KEEP, AX
	ADDB    TTL_ADD, AX
	MOVB    AX, 7(DX)
	JMP     addresses

wrap:
	LEAL    0xffff(BX), AX
	SUBL    $0xffff, BX
	CMOVLLT AX, BX
	JMP     checksum

list:
	CMPB (Exits_queues+ExitQueue_listed)(DX), $0
	JNE  add
	MOVB $1, (Exits_queues+ExitQueue_listed)(DX)
	MOVQ Exits_numListed(R8), R10
	MOVL AX, Exits_listed(R8)(R10*4)
	INCQ Exits_numListed(R8)
	JMP  add
