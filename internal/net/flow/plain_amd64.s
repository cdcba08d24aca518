#include "go_asm.h"
#include "textflag.h"

// PLAIN goes to done unless the buffer at BX has a plain frame, and else sets its layers.
// It leaves the frame in AX, its length in R10 and its protocol in R12. R9 is l4Shapes.
#define PLAIN \
	MOVL    const_bufferLen(BX), R10           \
	CMPL    R10, $const_plainLen               \
	JCS     done                               \
	MOVWLZX const_bufferStart(BX), AX          \
	ADDQ    (BX), AX                           \
	MOVL    (const_plainL3-2)(AX), R11         \
	ANDL    $0xffffff, R11                     \
	CMPL    R11, $const_plainStart             \
	JNE     done                               \
	TESTL   $const_fragmentBits, (const_plainL3+6)(AX) \
	JNE     done                               \
	CMPB    (const_plainL3+8)(AX), $const_AmpleTTL \
	JCS     done                               \
	MOVWLZX (const_plainL3+2)(AX), R11         \
	ROLW    $8, R11                            \
	MOVBLZX (const_plainL3+9)(AX), R12         \
	CMPL    R11, l4Shape_leastTotal(R9)(R12*8) \
	JLT     done                               \
	ADDL    $const_plainL3, R11                \
	CMPL    R11, R10                           \
	JHI     done                               \
	MOVL    $(const_plainL3|const_plainL4<<16), const_bufferLayers(BX)

// Where each byte of the key's first four words comes from, in bytes 0 to 15 of the frame
// and then in bytes 18 to 33; 0x80 is zero.
DATA keyOrder<>+0(SB)/8, $0x0706050403020100
DATA keyOrder<>+8(SB)/8, $0x80800d0c0b0a0908
DATA keyOrder<>+16(SB)/8, $0x8080808080048005
DATA keyOrder<>+24(SB)/8, $0x0f0e0d0c0b0a0908
GLOBL keyOrder<>(SB), RODATA|NOPTR, $32

// func parsePlainAVX2(packets []*Packet, stale Residue) int
TEXT ·parsePlainAVX2(SB), NOSPLIT, $0-40
	MOVQ    packets_base+0(FP), SI
	MOVQ    packets_len+8(FP), DI
	MOVBLZX stale+24(FP), R8
	LEAQ    ·l4Shapes(SB), R9
	VMOVDQU keyOrder<>(SB), Y4
	XORL    CX, CX
	TESTQ   DI, DI
	JEQ     done
	MOVQ    (SI), R13
	MOVQ    Packet_Buf(R13), R14

packet:
	// The next packet and buffer are loaded ahead of this one's stores, whose addresses come late.
	MOVQ    R13, DX
	MOVQ    R14, BX
	LEAQ    1(CX), AX
	CMPQ    AX, DI
	CMOVQEQ CX, AX
	MOVQ    (SI)(AX*8), R13
	MOVQ    Packet_Buf(R13), R14
	TESTB   R8, Packet_Residue(DX)
	JNE     done
	PLAIN

	VMOVDQU     (AX), X0
	VINSERTI128 $1, 18(AX), Y0, Y0
	VPSHUFB     Y4, Y0, Y0
	MOVBLZX     (const_plainL3+1)(AX), BX
	MOVL        const_plainL4(AX), R10
	MOVL        (const_plainL4+12)(AX), R11
	ANDL        l4Shape_flags(R9)(R12*8), R11
	VMOVDQU     Y0, Packet_Key(DX)
	MOVB        BX, (Packet_Key+Key_IPTOS)(DX)
	MOVL        R10, (Packet_Key+Key_L4Src)(DX)
	MOVL        R11, (Packet_Key+Key_TCPFlags)(DX)
	INCQ        CX
	CMPQ        CX, DI
	JNE         packet

done:
	VZEROUPPER
	MOVQ CX, ret+32(FP)
	RET

// func sift(s *Sieve, frames []*packet.Buffer, rows *Row) (count int, bytes uint64)
TEXT ·sift(SB), NOSPLIT, $0-56
	MOVQ    s+0(FP), AX
	MOVQ    frames_base+8(FP), SI
	MOVQ    frames_len+16(FP), DI
	MOVQ    rows+32(FP), DX
	LEAQ    ·l4Shapes(SB), R9
	VMOVDQU Sieve_windows(AX), Y2
	VMOVDQU (Sieve_windows+const_rowBytes)(AX), Y3
	VMOVDQU Sieve_mask(AX), Y4
	XORL    CX, CX
	XORL    R8, R8

frame:
	MOVQ (SI)(CX*8), BX
	PLAIN

	VBROADCASTI128 (AX), Y0
	VBROADCASTI128 const_secondWindow(AX), Y1
	VPSHUFB        Y2, Y0, Y0
	VPSHUFB        Y3, Y1, Y1
	VPOR           Y0, Y1, Y0
	VPAND          Y4, Y0, Y0
	VMOVDQU        Y0, (DX)
	ADDQ           R10, R8
	ADDQ           $const_rowBytes, DX
	INCQ           CX
	CMPQ           CX, DI
	JNE            frame

done:
	VZEROUPPER
	MOVQ CX, count+40(FP)
	MOVQ R8, bytes+48(FP)
	RET
