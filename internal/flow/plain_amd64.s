#include "go_asm.h"
#include "textflag.h"

// A vector holds bytes 0 to 15 of the frame, then bytes 18 to 33.

// The bits that make a frame plain: the Ethernet type, version and header length, and the fragment field.
DATA plainBits<>+8(SB)/8, $0x00ffffff00000000
DATA plainBits<>+16(SB)/8, $0x00000000ff3f0000
GLOBL plainBits<>(SB), RODATA|NOPTR, $32

DATA plainValue<>+8(SB)/8, $0x0045000800000000
GLOBL plainValue<>(SB), RODATA|NOPTR, $32

// Where each byte of the key's first four words comes from in its half of the vector; 0x80 is zero.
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
	VMOVDQU plainBits<>(SB), Y2
	VMOVDQU plainValue<>(SB), Y3
	VMOVDQU keyOrder<>(SB), Y4
	XORL    CX, CX
	TESTQ   DI, DI
	JEQ     done
	MOVQ    (SI), R13
	MOVQ    Packet_Buf(R13), R14

packet:
	// The next packet and buffer are loaded ahead of this one's stores, as loads may wait for stores.
	MOVQ    R13, DX
	MOVQ    R14, BX
	LEAQ    1(CX), AX
	CMPQ    AX, DI
	CMOVQEQ CX, AX
	MOVQ    (SI)(AX*8), R13
	MOVQ    Packet_Buf(R13), R14
	TESTB   R8, Packet_Residue(DX)
	JNE     done
	MOVL    const_bufferLen(BX), R10
	SUBL    $const_plainL3, R10
	CMPL    R10, $(const_plainLen-const_plainL3)
	JLT     done
	MOVWLZX const_bufferStart(BX), AX
	ADDQ    (BX), AX

	VMOVDQU     (AX), X0
	VINSERTI128 $1, 18(AX), Y0, Y0
	VPXOR       Y0, Y3, Y1
	VPTEST      Y1, Y2
	JNE         done
	MOVWLZX     (const_plainL3+2)(AX), R11 // the total length
	ROLW        $8, R11
	CMPL        R11, R10
	JGT         done
	MOVBLZX     (const_plainL3+9)(AX), R12 // the protocol
	CMPL        R11, l4Shape_leastTotal(R9)(R12*8)
	JLT         done

	VPSHUFB Y4, Y0, Y0
	VMOVDQU Y0, Packet_Key(DX)
	MOVBLZX (const_plainL3+1)(AX), R10
	MOVB    R10, (Packet_Key+Key_IPTOS)(DX)
	MOVL    (const_plainL4+12)(AX), R11
	ANDL    l4Shape_flags(R9)(R12*8), R11
	MOVL    const_plainL4(AX), R10
	MOVL    R10, (Packet_Key+Key_L4Src)(DX)
	MOVL    R11, (Packet_Key+Key_TCPFlags)(DX)
	MOVL    $(const_plainL3|const_plainL4<<16), const_bufferLayers(BX)
	INCQ    CX
	CMPQ    CX, DI
	JNE     packet

done:
	VZEROUPPER
	MOVQ CX, ret+32(FP)
	RET
