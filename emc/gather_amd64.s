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
