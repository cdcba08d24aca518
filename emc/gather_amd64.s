#include "go_asm.h"
#include "textflag.h"

// WORD_INTO stores a masked word of the packet at DX in the row at DI, and adds it to the hash in BX.
#define WORD_INTO(slot, offset, mask) \
	MOVQ   (DX)(offset*1), R8 \
	ANDQ   mask, R8           \
	MOVQ   R8, slot           \
	CRC32Q R8, BX

// PLACE turns the hash in BX into a place in the entries at R9. The multiplication
// keeps keys that count up from landing in one regular pattern.
#define PLACE \
	IMULQ      (Cache_secret+8)(AX), BX \
	SHRQ       $32, BX                  \
	ANDQ       Cache_places(AX), BX     \
	PREFETCHT0 (R9)(BX*1)               \
	MOVQ       BX, (DI)

#define ARGUMENTS \
	MOVQ c+0(FP), AX            \
	MOVQ packets_base+8(FP), SI \
	MOVQ packets_len+16(FP), CX \
	MOVQ rows+32(FP), DI        \
	LEAQ (SI)(CX*8), CX         \
	MOVQ Cache_entries(AX), R9

// func gatherNarrow(c *Cache, packets []*flow.Packet, rows unsafe.Pointer)
TEXT ·gatherNarrow(SB), NOSPLIT, $0-40
	ARGUMENTS
	MOVQ (Cache_probes+0*probe__size+probe_offset)(AX), R10
	MOVQ (Cache_probes+1*probe__size+probe_offset)(AX), R11
	MOVQ (Cache_probes+2*probe__size+probe_offset)(AX), R12
	JMP  check

packet:
	MOVQ (SI), DX
	XORL BX, BX
	WORD_INTO(8(DI), R10, (Cache_probes+0*probe__size+probe_mask)(AX))
	WORD_INTO(16(DI), R11, (Cache_probes+1*probe__size+probe_mask)(AX))
	WORD_INTO(24(DI), R12, (Cache_probes+2*probe__size+probe_mask)(AX))
	PLACE
	ADDQ $8, SI
	ADDQ $32, DI

check:
	CMPQ SI, CX
	JNE  packet
	RET

// func gatherWide(c *Cache, packets []*flow.Packet, rows unsafe.Pointer)
TEXT ·gatherWide(SB), NOSPLIT, $0-40
	ARGUMENTS
	MOVQ Cache_words(AX), R12
	SHLQ $3, R12
	JMP  check

packet:
	MOVQ (SI), DX
	XORL BX, BX
	MOVQ R12, R11

word:
	// R11 is the word's offset in the row; its probe lies twice as far in, less one probe.
	MOVQ (Cache_probes-probe__size+probe_offset)(AX)(R11*2), R10
	WORD_INTO((DI)(R11*1), R10, (Cache_probes-probe__size+probe_mask)(AX)(R11*2))
	SUBQ $8, R11
	JNE  word
	PLACE
	ADDQ $8, SI
	ADDQ Cache_stride(AX), DI

check:
	CMPQ SI, CX
	JNE  packet
	RET

// func placeNarrow(c *Cache, rows unsafe.Pointer, count int)
TEXT ·placeNarrow(SB), NOSPLIT, $0-24
	MOVQ c+0(FP), AX
	MOVQ rows+8(FP), DI
	MOVQ count+16(FP), CX
	SHLQ $5, CX
	ADDQ DI, CX
	MOVQ Cache_entries(AX), R9
	JMP  check

row:
	XORL   BX, BX
	CRC32Q 8(DI), BX
	CRC32Q 16(DI), BX
	CRC32Q 24(DI), BX
	PLACE
	ADDQ   $32, DI

check:
	CMPQ DI, CX
	JNE  row
	RET

// A comparison of four words gives at least this if the three of the key are equal.
#define EQUAL $14

// findNarrow compares both entries of a cache line at once. An empty one may pass for
// a key of zeroes; its value is a miss. A row that finds the line full of others is unsettled.
//
// func findNarrow(c *Cache, rows, records unsafe.Pointer, values []uint64) (unsettled uint64)
TEXT ·findNarrow(SB), NOSPLIT, $0-56
	MOVQ c+0(FP), AX
	MOVQ rows+8(FP), DI
	MOVQ records+16(FP), R12
	MOVQ values_base+24(FP), SI
	MOVQ values_len+32(FP), R10
	MOVQ Cache_entries(AX), R9
	XORL CX, CX
	XORL R11, R11
	JMP  check

further:
	TESTQ      R8, R8
	JEQ        store
	PREFETCHT0 const_cacheLine(R9)(BX*1)
	BTSQ       CX, R11
	JMP        store

row:
	MOVQ    (DI), BX
	VMOVDQU (DI), Y0
	VPCMPEQQ  (R9)(BX*1), Y0, Y1
	VPCMPEQQ  32(R9)(BX*1), Y0, Y2
	VMOVMSKPD Y1, AX
	VMOVMSKPD Y2, DX
	MOVQ      32(R9)(BX*1), R8
	CMPL      AX, EQUAL
	CMOVQCC   (R9)(BX*1), R8
	CMOVLCC   AX, DX
	CMPL      DX, EQUAL
	JCS       further

store:
	MOVQ       R8, (SI)(CX*8)
	IMUL3L     $const_RecordSize, R8, R8
	PREFETCHT0 (R12)(R8*1)
	INCQ       CX
	ADDQ       $32, DI

check:
	CMPQ CX, R10
	JNE  row
	VZEROUPPER
	MOVQ R11, unsettled+48(FP)
	RET

// func agree(mask *commonMask, packets []*flow.Packet) bool
TEXT ·agree(SB), NOSPLIT, $0-33
	MOVQ    mask+0(FP), AX
	MOVQ    packets_base+8(FP), SI
	MOVQ    packets_len+16(FP), CX
	MOVQ    (SI), DX
	VMOVDQU const_keyOffset(DX), Y0
	VMOVDQU (const_keyOffset+32)(DX), Y1
	VPXOR   X2, X2, X2
	VPXOR   X3, X3, X3

	PCALIGN $32
packet:
	MOVQ  -8(SI)(CX*8), DX
	VPXOR const_keyOffset(DX), Y0, Y4
	VPXOR (const_keyOffset+32)(DX), Y1, Y5
	VPOR  Y4, Y2, Y2
	VPOR  Y5, Y3, Y3
	DECL  CX
	JNE   packet
	VPAND (AX), Y2, Y2
	VPAND 32(AX), Y3, Y3
	VPOR  Y2, Y3, Y2
	VPTEST Y2, Y2
	SETEQ ret+32(FP)
	VZEROUPPER
	RET
