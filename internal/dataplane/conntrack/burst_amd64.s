#include "go_asm.h"
#include "textflag.h"

// A sum that is not zero is valid if 0xffff divides it. Then its product with the inverse of that, modulo 2⁶⁴, is small.
#define VALID(sum, otherwise) \
	IMULQ inverse<>(SB), sum   \
	CMPQ  sum, mostValid<>(SB) \
	JHI   otherwise

DATA inverse<>+0(SB)/8, $-0x0001000100010001
GLOBL inverse<>(SB), RODATA|NOPTR, $8
DATA mostValid<>+0(SB)/8, $0x0001000100010001
GLOBL mostValid<>(SB), RODATA|NOPTR, $8

// func screenKernel(s *secret, l level, packets []*flow.Packet, zones *uint16, step uintptr, hashes *uint32) (others uint64)
TEXT ·screenKernel(SB), NOSPLIT, $8-88
	MOVQ s+0(FP), R8
	MOVQ l_base+8(FP), R9
	MOVQ l_len+16(FP), AX
	DECL AX
	MOVL AX, wrap-8(SP)
	MOVQ packets_base+32(FP), SI
	MOVQ zones+56(FP), R15
	MOVQ hashes+72(FP), DI
	MOVQ $0, others+80(FP)
	XORL CX, CX

	// R10 is the packet, R11 its buffer, BX its IP header, R12 its protocol and R13 its IP length.
	PCALIGN $32
packet:
	MOVQ    (SI)(CX*8), R10
	MOVQ    const_packetBuf(R10), R11
	MOVWLZX const_bufferL3(R11), BX
	MOVWLZX const_bufferL4(R11), AX
	SUBL    BX, AX
	CMPL    AX, $const_ipv4Len
	JNE     other
	MOVWLZX const_bufferStart(R11), AX
	ADDQ    (R11), BX
	ADDQ    AX, BX
	MOVL    const_keyIP(R10), R12
	TESTL   $const_fragmentBit, R12
	JNE     other
	MOVBLZX R12, R12
	MOVWLZX 2(BX), R13
	ROLW    $8, R13
	CMPL    R12, $const_protoUDP
	JNE     notUDP
	MOVWLZX (const_ipv4Len+const_udpLengthAt)(BX), AX
	ROLW    $8, AX
	ADDL    $const_ipv4Len, AX
	CMPL    AX, R13
	JNE     other

state:
	TESTB $(const_translated|const_tracked), const_keyCTState(R10)
	JNE   tracked

flags:
	MOVQ const_bufferFlags(R11), AX
	BTQ  $const_offloadBit, AX
	JCS  hash
	ANDL $const_checksumVerdicts, AX
	CMPL AX, $const_checksumsGood
	JEQ  vouched

sum:
	CMPL R13, $(const_ipv4Len+const_shortSegment)
	JHI  other
	MOVQ 12(BX), DX
	MOVL 8(BX), AX
	ADDQ (BX), AX
	ADCQ DX, AX
	ADCQ $0, AX
	VALID(AX, other)

	// The pseudo-header, the bytes behind the last whole word, and then the words.
	LEAL  -const_ipv4Len(R13), R11
	MOVL  R11, AX
	NOTL  AX
	SHLL  $3, AX
	SHRXQ AX, -8(BX)(R13*1), R14
	SHRQ  $8, R14
	LEAL  (R11)(R12*1), AX
	SHLL  $8, AX
	SHRL  $3, R11
	ADDQ  R14, AX
	ADDQ  DX, AX

word:
	ADCQ (const_ipv4Len-8)(BX)(R11*8), AX
	DECL R11
	JNE  word
	ADCQ $0, AX
	VALID(AX, unsummed)

hash:
	// As secret.hash.
	MOVQ    const_keyIPv4(R10), DX
	RORXQ   $32, DX, AX
	CMPQ    AX, DX
	CMOVQCS AX, DX
	MOVL    const_keyL4(R10), BX
	RORXL   $16, BX, AX
	CMPL    AX, BX
	CMOVLCS AX, BX
	MOVWLZX (R15), AX
	SHLL    $16, R12
	LEAL    const_classIPv4(AX)(R12*1), AX
	SHLQ    $32, AX
	ORQ     AX, BX
	XORQ    (R8), DX
	XORQ    8(R8), BX
	MULXQ   BX, DX, AX
	XORQ    AX, DX
	MULXQ   16(R8), DX, AX
	XORL    AX, DX
	MOVL    DX, (DI)(CX*4)
	ANDL    wrap-8(SP), DX
	SHLQ    $6, DX
	PREFETCHT0 (R9)(DX*1)

next:
	ADDQ step+64(FP), R15
	INCL CX
	CMPQ CX, packets_len+40(FP)
	JNE  packet
	RET

notUDP:
	CMPL R12, $const_protoTCP
	JEQ  state

other:
	MOVQ others+80(FP), AX
	BTSQ CX, AX
	MOVQ AX, others+80(FP)
	JMP  next

tracked:
	TESTB $const_translated, const_keyCTState(R10)
	JNE   other
	TESTB $const_invalid, const_keyCTState(R10)
	JEQ   hash
	JMP   flags

vouched:
	MOVBLZX (const_bufferType+1)(R11), AX
	CMPL    AX, $(const_typeTCP>>8)
	JEQ     hash
	CMPL    AX, $(const_typeUDP>>8)
	JEQ     hash
	JMP     sum

unsummed:
	CMPL R12, $const_protoUDP
	JNE  other
	CMPW (const_ipv4Len+const_udpChecksumAt)(BX), $0
	JEQ  hash
	JMP  other

// The upper halves of a bucket's entries, as bits of its sixteen halves.
#define HASHES $0xaaa8

// func guessKernel(l level, hashes []uint32, offsets *uintptr, connections *connection)
TEXT ·guessKernel(SB), NOSPLIT, $0-64
	MOVQ l_base+0(FP), R8
	MOVQ l_len+8(FP), R9
	DECL R9
	MOVQ hashes_base+24(FP), SI
	MOVQ hashes_len+32(FP), R10
	MOVQ offsets+48(FP), DI
	MOVQ connections+56(FP), R11
	XORL CX, CX

	PCALIGN $32
hash:
	MOVL         (SI)(CX*4), R12
	VPBROADCASTD (SI)(CX*4), Y0

bucket:
	MOVL      R12, BX
	ANDL      R9, BX
	SHLQ      $6, BX
	ADDQ      R8, BX
	VPCMPEQD  (BX), Y0, Y1
	VPCMPEQD  32(BX), Y0, Y2
	VMOVMSKPS Y1, AX
	VMOVMSKPS Y2, DX
	SHLL      $8, DX
	ORL       DX, AX
	ANDL      HASHES, AX
	JEQ       absent
	TZCNTL    AX, AX
	MOVL      -4(BX)(AX*4), AX
	SHLQ      $6, AX
	PREFETCHT0 (R11)(AX*1)

store:
	MOVQ AX, (DI)(CX*8)
	INCL CX
	CMPL CX, R10
	JNE  hash
	VZEROUPPER
	RET

absent:
	CMPB (bucket_tags+7)(BX), $0 // its overflows
	JEQ  store
	INCL R12
	MOVL R12, DX
	SUBL (SI)(CX*4), DX
	CMPL DX, $const_maxProbes
	JCS  bucket
	JMP  store
