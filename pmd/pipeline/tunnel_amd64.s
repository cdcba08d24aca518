#include "go_asm.h"
#include "textflag.h"

// In both kernels R10 is the packet, R11 its buffer, BX its frame, and CX counts those that are done.

DATA salts<>+0(SB)/8, $const_saltA
DATA salts<>+8(SB)/8, $const_saltB
DATA salts<>+16(SB)/8, $const_saltC
GLOBL salts<>(SB), RODATA|NOPTR, $24

// func pushKernel(group []*flow.Packet, first *datapath.TunnelTemplate, mask uint32, headerLen int) int
TEXT ·pushKernel(SB), NOSPLIT, $0-56
	MOVQ  group_base+0(FP), SI
	MOVQ  first+24(FP), R8
	MOVL  mask+32(FP), R9
	MOVQ  headerLen+40(FP), DI
	LEAQ  ·portBits(SB), R15
	VPXOR X2, X2, X2
	XORL  CX, CX

	PCALIGN $32
packet:
	MOVQ    (SI)(CX*8), R10
	MOVQ    const_packetBuf(R10), R11
	MOVWLZX const_keyEthType(R10), AX
	CMPL    AX, $0x0008
	JNE     done
	MOVL    const_keyIP(R10), R12
	TESTL   $const_fragmentBit, R12
	JNE     done
	CMPW    (const_bufferLayers+2)(R11), $0
	JEQ     done
	TESTB   $(1<<(const_offloadBit%8)), (const_bufferFlags+const_offloadBit/8)(R11)
	JNE     done
	MOVWLZX const_bufferStart(R11), BX
	CMPL    BX, $const_shortHeader
	JCS     done
	MOVL    const_bufferLen(R11), R13
	ADDL    DI, R13
	CMPL    R13, $0xffff
	JHI     done
	TESTB   $const_residueMetadata, const_packetResidue(R10)
	JNE     untrack

push:
	SUBL    DI, BX
	MOVW    BX, const_bufferStart(R11)
	MOVL    R13, const_bufferLen(R11)
	MOVW    R13, const_bufferDataLen(R11)
	ORB     $(1<<(const_encapsulatedBit%8)), (const_bufferFlags+const_encapsulatedBit/8)(R11)
	ADDQ    (R11), BX
	MOVL    const_packetProgram(R10), R14
	ANDL    R9, R14
	LEAQ    (R8)(R14*8), R14
	VMOVDQU (const_templateBytes-const_shortHeader)(R14)(DI*1), Y0
	VMOVDQU (const_templateBytes-32)(R14)(DI*1), Y1
	VMOVDQU Y0, -const_shortHeader(BX)(DI*1)
	VMOVDQU Y1, -32(BX)(DI*1)

	// The template's sum is folded.
	LEAL -const_outerL3(R13), AX
	ROLW $8, AX
	MOVW AX, (const_outerL3+2)(BX)
	ADDW const_templateIPSum(R14), AX
	ADCW $0, AX
	NOTL AX
	MOVW AX, (const_outerL3+10)(BX)
	SUBL $const_outerL4, R13
	ROLW $8, R13
	MOVL R13, (const_outerL4+4)(BX)

	// As hashConnections.
	MOVBLZX R12, R12
	MOVL    const_keyL4(R10), AX
	ANDL    (R15)(R12*4), AX
	SHLQ    $8, AX
	ORQ     R12, AX
	XORQ    salts<>+8(SB), AX
	MOVQ    const_keyIPv4(R10), DX
	XORQ    salts<>+0(SB), DX
	MULXQ   AX, DX, AX
	XORQ    DX, AX
	IMULQ   salts<>+16(SB), AX
	SHRQ    $32, AX
	ORL     $const_firstDynamicPort, AX
	ROLW    $8, AX
	MOVW    AX, const_outerL4(BX)

	INCL CX
	CMPQ CX, group_len+8(FP)
	JNE  packet

done:
	VZEROUPPER
	MOVQ CX, ret+48(FP)
	RET

untrack:
	// As flow.Key.ClearConntrack.
	MOVQ    $0, const_keyCT(R10)
	VMOVDQU Y2, const_keyCTLabel(R10)
	VMOVDQU Y2, (const_keyTunID-32)(R10)
	JMP     push

#define INNER (const_outerL4+8+const_vxlanLen)

// func popKernel(group []*flow.Packet) int
TEXT ·popKernel(SB), NOSPLIT, $0-32
	MOVQ group_base+0(FP), SI
	MOVQ group_len+8(FP), DI
	MOVQ $~(const_checksumVerdicts|1<<const_encapsulatedBit), R8
	XORL CX, CX

	PCALIGN $32
packet:
	MOVQ    (SI)(CX*8), R10
	MOVQ    const_packetBuf(R10), R11
	CMPB    const_packetResidue(R10), $const_residueMetadata
	JCC     done
	CMPL    const_bufferLayers(R11), $(const_outerL3|const_outerL4<<16)
	JNE     done
	MOVL    const_keyIP(R10), R12
	MOVL    R12, AX
	ANDL    $(const_fragmentBit|0xff), AX
	CMPL    AX, $const_protoUDP
	JNE     done
	MOVQ    const_bufferFlags(R11), R9
	BTQ     $const_offloadBit, R9
	JCS     done
	MOVWLZX const_bufferStart(R11), R15
	MOVQ    (R11), BX
	ADDQ    R15, BX
	MOVWLZX (const_outerL3+2)(BX), R13
	ROLW    $8, R13
	SUBL    $(INNER-const_outerL3), R13
	CMPL    R13, $const_outerL3
	JLT     done

	// No UDP checksum, and then the flag that there is a VNI.
	MOVL (const_outerL4+6)(BX), AX
	ANDL $(const_vxlanHasVNI<<16|0xffff), AX
	CMPL AX, $(const_vxlanHasVNI<<16)
	JNE  done

	// Of the header's 16-bit words, the ones' complement sum must be all ones.
	MOVQ  (const_outerL3+12)(BX), R14
	MOVL  (const_outerL3+8)(BX), AX
	ADDQ  const_outerL3(BX), AX
	ADCQ  R14, AX
	ADCQ  $0, AX
	RORXQ $32, AX, DX
	ADDL  DX, AX
	ADCL  $0, AX
	RORXL $16, AX, DX
	ADDL  DX, AX
	CMPL  AX, $0xffff0000
	JCS   done

	ORB  $const_residueTunnel, const_packetResidue(R10)
	MOVQ R14, const_keyTunIPv4(R10)
	MOVL (const_outerL4+12)(BX), AX
	SHLQ $40, AX
	MOVQ AX, const_keyTunID(R10)

	// TOS and TTL lie in their word as in the outer key's. Then come the flags, where DF is the second bit, and the port.
	ANDL    $0xffff00, R12
	ORL     $const_vxlan, R12
	MOVL    R12, const_keyTunType(R10)
	MOVL    const_outerL4(BX), AX
	MOVBLZX (const_outerL3+6)(BX), DX
	ANDL    $0x40, DX
	ANDL    $0xffff0000, AX
	LEAL    (const_hasKey<<8)(AX)(DX*8), AX
	MOVL    AX, const_keyTunFlags(R10)

	ANDQ R8, R9
	MOVQ R9, const_bufferFlags(R11)
	ADDL $INNER, R15
	MOVW R15, const_bufferStart(R11)
	MOVL R13, const_bufferLen(R11)
	MOVW R13, const_bufferDataLen(R11)
	INCL CX
	CMPL CX, DI
	JNE  packet

done:
	MOVQ CX, ret+24(FP)
	RET
