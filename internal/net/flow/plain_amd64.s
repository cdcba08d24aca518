#include "go_asm.h"
#include "textflag.h"

// The bits of bytes 12 to 27 that are the same in all plain frames, and their values.
DATA plainBits<>+0(SB)/8, $0xffffff
DATA plainBits<>+8(SB)/8, $const_fragmentBits
GLOBL plainBits<>(SB), RODATA|NOPTR, $16
DATA plainValues<>+0(SB)/8, $const_plainStart
DATA plainValues<>+8(SB)/8, $0
GLOBL plainValues<>(SB), RODATA|NOPTR, $16

#define PREPARE \
	LEAQ    ·l4Shapes(SB), R9   \
	VMOVDQU plainBits<>(SB), X5 \
	VMOVDQU plainValues<>(SB), X6

// PLAIN goes to other unless the buffer at BX has a plain frame, and else sets its layers. If it
// is long enough, it goes to notIPv4 instead. It leaves the frame in AX, and its protocol in R12. R10 is its length.
#define PLAIN(other, notIPv4) \
	CMPL    R10, $const_plainLen      \
	JCS     other                     \
	MOVWLZX const_bufferStart(BX), AX \
	ADDQ    (BX), AX                  \
	PLAIN_AT(other, notIPv4, 0)

// PLAIN_AT is PLAIN for the frame at AX, which is long enough, and begins so many bytes into the buffer's.
#define PLAIN_AT(other, notIPv4, skipped) \
	VPXOR   (const_plainL3-2)(AX), X6, X0          \
	VPTEST  X5, X0                                 \
	JNE     notIPv4                                \
	CMPB    (const_plainL3+8)(AX), $const_AmpleTTL \
	JCS     other                                  \
	MOVWLZX (const_plainL3+2)(AX), R11             \
	ROLW    $8, R11                                \
	MOVBLZX (const_plainL3+9)(AX), R12             \
	CMPL    R11, l4Shape_leastTotal(R9)(R12*8)     \
	JLT     other                                  \
	ADDL    $const_plainL3, R11                    \
	CMPL    R11, R10                               \
	JHI     other                                  \
	MOVL    $((const_plainL3+skipped)|(const_plainL4+skipped)<<16), const_bufferLayers(BX)

// Where each byte of the key's first four words comes from, in bytes 0 to 15 of the frame
// and then in bytes 18 to 33; 0x80 is zero.
DATA keyOrder<>+0(SB)/8, $0x0706050403020100
DATA keyOrder<>+8(SB)/8, $0x80800d0c0b0a0908
DATA keyOrder<>+16(SB)/8, $0x8080808080048005
DATA keyOrder<>+24(SB)/8, $0x0f0e0d0c0b0a0908
GLOBL keyOrder<>(SB), RODATA|NOPTR, $32

#define KEY(field) (Packet_Key+field)(DX)

// The metadata is a pair of words, and a run that begins with Priority.
#define CLEAR_METADATA \
	VMOVDQU X7, KEY(Key_CTState)     \
	VMOVDQU Y7, KEY(Key_Priority)    \
	VMOVDQU Y7, KEY(Key_Priority+32) \
	MOVQ    $0, KEY(Key_Priority+64)

// PARSE is the loop over the packets at SI, for which TAKE leaves the packet in DX and its buffer in BX.
// R8 is the stale residue, R13 the set of the packets that were not parsed, and R14 the bytes of all.
#define PARSE(TAKE) \
	PREPARE                      \
	VMOVDQU keyOrder<>(SB), Y4   \
	VPXOR   X7, X7, X7           \
	XORL    CX, CX               \
	XORL    R13, R13             \
	XORL    R14, R14             \
	PCALIGN $32                  \
packet:                          \
	MOVQ    (SI)(CX*8), DX       \
	TAKE                         \
	MOVL    const_bufferLen(BX), R10 \
	ADDQ    R10, R14             \
	TESTB   R8, Packet_Residue(DX) \
	JNE     stale                \
clean:                           \
	PLAIN(other, notIPv4)        \
	VMOVDQU     (AX), X0         \
	VINSERTI128 $1, 18(AX), Y0, Y0 \
	VPSHUFB     Y4, Y0, Y0       \
	VMOVDQU     Y0, KEY(0)       \
behindAddresses:                 \
	MOVBLZX     (const_plainL3+1)(AX), BX \
	MOVL        const_plainL4(AX), R10 \
	MOVL        (const_plainL4+12)(AX), R11 \
	MOVB        BX, KEY(Key_IPTOS) \
ports:                           \
	ANDL    l4Shape_flags(R9)(R12*8), R11 \
	MOVL    R10, KEY(Key_L4Src)  \
	MOVL    R11, KEY(Key_TCPFlags) \
next:                            \
	INCL    CX                   \
	CMPL    CX, DI               \
	JNE     packet               \
	JMP     done                 \
other:                           \
	BTSQ    CX, R13              \
	JMP     next                 \
	STALE                        \
	IPV6                         \
	TAGGED                       \
done:                            \
	VZEROUPPER

// STALE is Packet.Clear, for what is quickly cleared.
#define STALE \
stale:                           \
	MOVBLZX Packet_Residue(DX), R12 \
	MOVL    R8, R11              \
	ANDL    R12, R11             \
	TESTB   $(255-const_ResidueMetadata-const_ResiduePipeline-const_ResidueIPv6), R11 \
	JNE     rare                 \
common:                          \
	XORL    R11, R12             \
	MOVB    R12, Packet_Residue(DX) \
	TESTB   $const_ResidueMetadata, R11 \
	JEQ     noMetadata           \
	CLEAR_METADATA               \
noMetadata:                      \
	TESTB   $const_ResidueIPv6, R11 \
	JEQ     clean                \
	VMOVDQU Y7, KEY(Key_IPv6Src) \
	JMP     clean                \
rare:                            \
	TESTB   $const_ResidueHeaders, R11 \
	JNE     other                \
	TESTB   $const_ResidueTunnel, R11 \
	JEQ     noTunnel             \
	TESTB   $const_ResidueOptions, R12 \
	JNE     other                \
	CMPB    KEY(Key_TunOptsLen), $32 \
	JHI     other                \
	VMOVDQU Y7, KEY(Key_TunID)   \
	VMOVDQU Y7, KEY(Key_TunID+32) \
	VMOVDQU Y7, KEY(Key_TunOpts) \
noTunnel:                        \
	MOVQ    $0, KEY(Key_VLANTPID) \
	JMP     common

// IPV6 parses the like of a plain frame over IPv6.
#define IPV6 \
notIPv4:                         \
	MOVL    (const_plainL3-2)(AX), R11 \
	ANDL    $0xf0ffff, R11       \
	CMPL    R11, $const_plainStart6 \
	JNE     notIPv6              \
	CMPB    (const_plainL3+7)(AX), $const_AmpleTTL \
	JCS     other                \
	MOVWLZX (const_plainL3+4)(AX), R11 \
	ROLW    $8, R11              \
	ADDL    $(const_plainL4-const_plainL3), R11 \
	MOVBLZX (const_plainL3+6)(AX), R12 \
	CMPL    R11, l4Shape_leastTotal(R9)(R12*8) \
	JLT     other                \
	ADDL    $(const_plainL4In6-const_plainL4+const_plainL3), R11 \
	CMPL    R11, R10             \
	JHI     other                \
	MOVL    $(const_plainL3|const_plainL4In6<<16), const_bufferLayers(BX) \
	ORB     $const_ResidueIPv6, Packet_Residue(DX) \
	VMOVDQU (AX), X0             \
	VPSHUFB X4, X0, X0           \
	VMOVDQU (const_plainL3+8)(AX), Y1 \
	VMOVDQU Y0, KEY(0)           \
	VMOVDQU Y1, KEY(Key_IPv6Src) \
	MOVL    const_plainL3(AX), R10 \
	MOVL    R10, R11             \
	ANDL    $0xffff0f00, R11     \
	MOVL    R11, KEY(Key_IPv6Label) \
	BSWAPL  R10                  \
	SHRL    $12, R10             \
	ANDL    $0xff00, R10         \
	MOVBLZX (const_plainL3+7)(AX), R11 \
	SHLL    $16, R11             \
	ORL     R12, R10             \
	ORL     R11, R10             \
	MOVL    R10, KEY(Key_IPProto) \
	MOVL    const_plainL4In6(AX), R10 \
	MOVL    l4Shape_flags(R9)(R12*8), R11 \
	ANDL    $12, R11             \
	MOVL    const_plainL4In6(AX)(R11*1), R11 \
	JMP     ports

// TAGGED parses a plain frame behind one 802.1Q tag.
#define TAGGED \
notIPv6:                         \
	MOVWLZX R11, R11             \
	CMPL    R11, $const_loadedTag \
	JNE     other                \
	ADDQ    $const_tagLen, AX    \
	SUBL    $const_tagLen, R10   \
	CMPL    R10, $const_plainLen \
	JCS     other                \
	PLAIN_AT(other, other, const_tagLen) \
	ORB     $const_ResidueVLAN, Packet_Residue(DX) \
	MOVQ    $const_loadedTag, KEY(Key_VLANTPID) \
	VMOVDQU -const_tagLen(AX), X0 \
	VPINSRW $6, (const_plainL3-2)(AX), X0, X0 \
	VINSERTI128 $1, 18(AX), Y0, Y0 \
	VPSHUFB Y4, Y0, Y0           \
	VMOVDQU Y0, KEY(0)           \
	MOVWLZX (const_plainL3-const_tagLen)(AX), R10 \
	ORL     $(const_VLANPresent>>8), R10 \
	MOVW    R10, KEY(Key_VLANTCI) \
	JMP     behindAddresses

#define TAKE_OWN MOVQ Packet_Buf(DX), BX

// func parseKernel(packets []*Packet, stale Residue) (others uint64)
TEXT ·parseKernel(SB), NOSPLIT, $0-40
	MOVQ    packets_base+0(FP), SI
	MOVQ    packets_len+8(FP), DI
	MOVBLZX stale+24(FP), R8
	PARSE(TAKE_OWN)
	MOVQ    R13, others+32(FP)
	RET

#define TAKE_NEW \
	MOVQ (R15)(CX*8), BX    \
	MOVQ BX, Packet_Buf(DX) \
	VMOVQ X8, KEY(Key_InPort)

// func admitKernel(packets []*Packet, frames **packet.Buffer, origin uint64) (others, bytes uint64)
TEXT ·admitKernel(SB), NOSPLIT, $0-56
	MOVQ  packets_base+0(FP), SI
	MOVQ  packets_len+8(FP), DI
	MOVQ  frames+24(FP), R15
	VMOVQ origin+32(FP), X8
	MOVL  $const_ResidueAll, R8
	PARSE(TAKE_NEW)
	MOVQ  R13, others+40(FP)
	MOVQ  R14, bytes+48(FP)
	RET

// func sift(s *Sieve, frames []*packet.Buffer, rows *Row) (count int, bytes uint64)
TEXT ·sift(SB), NOSPLIT, $0-56
	MOVQ    s+0(FP), AX
	MOVQ    frames_base+8(FP), SI
	MOVQ    frames_len+16(FP), DI
	MOVQ    rows+32(FP), DX
	PREPARE
	VMOVDQU Sieve_windows(AX), Y2
	VMOVDQU (Sieve_windows+const_rowBytes)(AX), Y3
	VMOVDQU Sieve_mask(AX), Y4
	XORL    CX, CX
	XORL    R8, R8

frame:
	MOVQ (SI)(CX*8), BX
	MOVL const_bufferLen(BX), R10
	PLAIN(done, done)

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
