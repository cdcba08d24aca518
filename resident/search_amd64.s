#include "go_asm.h"
#include "textflag.h"

// In each kernel R8 is Shared, DI a hits, CX counts those that were read and R10 those that are kept.

#define LINE_SHIFT   $6
#define COLUMN_SHIFT $9
#define LEAVES       (Searcher_Found+Found_Leaves)

// BETTER leaves in DX the better of that leaf and the one in BX, or else goes to tie. R11 is 1<<rankShift-1.
#define BETTER(tie) \
	MOVQ    DX, R12  \
	XORQ    BX, R12  \
	DECQ    R12      \
	CMPQ    R12, R11 \
	JCS     tie      \
	CMPQ    DX, BX   \
	CMOVQCS BX, DX

// BREAK_TIE is Shared.breakTie.
#define BREAK_TIE \
	MOVQ    $Shared_ties, R14    \
	ADDQ    R8, R14              \
	MOVL    DX, R12              \
	ANDL    $const_SlotMask, R12 \
	MOVL    (R14)(R12*4), R15    \
	MOVL    BX, R12              \
	ANDL    $const_SlotMask, R12 \
	CMPL    (R14)(R12*4), R15    \
	CMOVQCS BX, DX

// func locateSparse(shared *Shared, values *byteColumn, active *hits, runBytes uintptr)
TEXT ·locateSparse(SB), NOSPLIT, $0-32
	BSFQ runBytes+24(FP), R14
	MOVQ shared+0(FP), R8
	MOVQ values+8(FP), SI
	MOVQ active+16(FP), DI
	MOVQ hits_count(DI), R9
	XORL CX, CX
	XORL R10, R10
	XORL R15, R15

	PCALIGN $32
packet:
	MOVBLZX    hits_index(DI)(CX*1), AX
	MOVL       hits_refs(DI)(CX*4), BX
	SHLL       LINE_SHIFT, BX
	MOVBLZX    (SI)(AX*8), DX
	LEAQ       (R8)(BX*1), R11
	MOVL       DX, R12
	SHRL       $6, R12
	MOVL       DX, R13
	NOTL       R13
	SHLXQ      R13, node_starts(R11)(R12*8), R13
	POPCNTQ    R13, R13
	MOVBLZX    node_before(R11)(R12*1), R12
	ADDL       R12, R13
	SHLXL      R14, R13, R13
	LEAL       node__size(BX)(R13*1), BX
	SHRL       $2, DX
	SHRXQ      DX, node_taken(R11), DX
	ANDL       $1, DX
	CMOVLEQ    R15, BX
	PREFETCHT0 (R8)(BX*1)
	MOVB       AX, hits_index(DI)(R10*1)
	MOVL       BX, hits_refs(DI)(R10*4)
	ADDL       DX, R10
	INCL       CX
	CMPL       CX, R9
	JNE        packet
	MOVQ       R10, hits_count(DI)
	RET

// func locateDense(shared *Shared, values *byteColumn, active *hits)
TEXT ·locateDense(SB), NOSPLIT, $0-24
	MOVQ shared+0(FP), R8
	MOVQ values+8(FP), SI
	MOVQ active+16(FP), DI
	MOVQ hits_count(DI), R9
	XORL CX, CX

	PCALIGN $32
packet:
	MOVBLZX    hits_index(DI)(CX*1), AX
	MOVL       hits_refs(DI)(CX*4), BX
	SHLL       LINE_SHIFT, BX
	MOVBLZX    (SI)(AX*8), DX
	ADDL       DX, DX
	LEAL       node__size(BX)(DX*8), BX
	PREFETCHT0 (R8)(BX*1)
	MOVL       BX, hits_refs(DI)(CX*4)
	INCL       CX
	CMPL       CX, R9
	JNE        packet
	RET

// FOLLOW keeps the packet in AX if the value in R15 leads on from the outcome at the offset in R14. R13 is the union of the refs.
#define FOLLOW \
	SHRL       $3, R15                          \
	SHRXL      R15, (outcome_link+link_leads)(R8)(R14*1), R12 \
	ANDL       $1, R12                          \
	MOVL       R12, R15                         \
	CMOVLNE    (outcome_link+link_child)(R8)(R14*1), R15 \
	MOVB       AX, hits_index(DI)(R10*1)        \
	MOVL       R15, hits_refs(DI)(R10*4)        \
	ADDL       R12, R10                         \
	ORL        R15, R13                         \
	SHLL       LINE_SHIFT, R15                  \
	PREFETCHT0 (R8)(R15*1)

#define BEGIN_DESCENT \
	MOVQ Searcher_shared(SI), R8      \
	MOVQ $(1<<const_rankShift-1), R11 \
	XORL CX, CX                       \
	XORL R10, R10                     \
	XORL R13, R13

// func descend(s *Searcher, next *byteColumn, active *hits) (kinds ref)
TEXT ·descend(SB), NOSPLIT, $0-28
	MOVQ s+0(FP), SI
	MOVQ next+8(FP), R9
	MOVQ active+16(FP), DI
	BEGIN_DESCENT
	JMP  check

	PCALIGN $32
packet:
	MOVBLZX hits_index(DI)(CX*1), AX
	MOVL    hits_refs(DI)(CX*4), R14
	MOVBLZX (R9)(AX*8), R15
	FOLLOW
	MOVQ    outcome_leaf(R8)(R14*1), BX
	MOVQ    LEAVES(SI)(AX*8), DX
	BETTER(tie)

store:
	MOVQ DX, LEAVES(SI)(AX*8)
	INCL CX

check:
	CMPQ CX, hits_count(DI)
	JNE  packet
	MOVQ R10, hits_count(DI)
	MOVL R13, kinds+24(FP)
	RET

tie:
	BREAK_TIE
	JMP store

// Where the root has no child, this reads from the first chunk, which is all zeroes.
//
// func passRoot(s *Searcher, values *byteColumn, active *hits)
TEXT ·passRoot(SB), NOSPLIT, $0-24
	MOVQ s+0(FP), SI
	MOVQ values+8(FP), R9
	MOVQ active+16(FP), DI
	BEGIN_DESCENT
	MOVL hits_refs(DI), AX
	SHLL LINE_SHIFT, AX
	LEAQ node__size(R8)(AX*1), R13

	PCALIGN $32
root:
	MOVBLZX    hits_index(DI)(CX*1), AX
	MOVBLZX    (R9)(AX*8), R14
	MOVBLZX    1(R9)(AX*8), R15
	ADDL       R14, R14
	MOVQ       outcome_leaf(R13)(R14*8), BX
	MOVL       (outcome_link+link_child)(R13)(R14*8), R14
	SHLL       LINE_SHIFT, R14
	ADDL       R15, R15
	LEAL       node__size(R14)(R15*8), R14
	PREFETCHT0 (R8)(R14*1)
	MOVL       R14, hits_refs(DI)(CX*4)
	MOVQ       LEAVES(SI)(AX*8), DX
	BETTER(tie)

store:
	MOVQ DX, LEAVES(SI)(AX*8)
	INCL CX
	CMPQ CX, hits_count(DI)
	JNE  root
	RET

tie:
	BREAK_TIE
	JMP store

// HASH_TERM mixes into DX the word of the packet in AX, from a column under a mask. R9 is the factor.
#define HASH_TERM(column, mask) \
	MOVQ  (column)(AX*8), BX \
	ANDQ  mask, BX           \
	XORQ  BX, DX             \
	MULXQ R9, DX, BX         \
	XORQ  BX, DX

// COLUMN turns the number of a word into the address of its column, in the Searcher at SI.
#define COLUMN(word) \
	SHLL COLUMN_SHIFT, word \
	LEAQ Searcher_columns(SI)(word*1), word

// func probeIndex(s *Searcher, group *groupHead, secret uint64, packets []uint8, found *hits)
TEXT ·probeIndex(SB), NOSPLIT, $0-56
	MOVQ    s+0(FP), SI
	MOVQ    group+8(FP), R13
	MOVQ    packets_base+24(FP), DI
	MOVQ    Searcher_shared(SI), R8
	MOVQ    $0x9e3779b97f4a7c15, R9
	MOVQ    packets_len+32(FP), R10
	TESTL   R10, R10
	JEQ     filter
	LEAQ    groupHead_masks(R13), R14
	MOVBLZX groupHead_hashed(R13), R15

	// Each term but the last takes a pass of its own. Before the first, the hashes are the secret.
	VPBROADCASTQ secret+16(FP), Y0
	XORL         CX, CX

begin:
	VMOVDQU Y0, Searcher_hashes(SI)(CX*8)
	ADDL    $4, CX
	CMPL    CX, R10
	JLT     begin
	VZEROUPPER

term:
	MOVBLZX const_termWord(R14), R11
	COLUMN(R11)
	MOVQ    const_termMask(R14), R12
	XORL    CX, CX
	DECL    R15
	JEQ     last

mix:
	MOVBLZX (DI)(CX*1), AX
	MOVQ    Searcher_hashes(SI)(CX*8), DX
	HASH_TERM(R11, R12)
	MOVQ    DX, Searcher_hashes(SI)(CX*8)
	INCL    CX
	CMPL    CX, R10
	JNE     mix
	ADDQ    $const_termBytes, R14
	JMP     term

last:
	MOVL    groupHead_directory(R13), R14
	SHLL    LINE_SHIFT, R14
	ADDQ    R8, R14
	MOVBLZX groupHead_pageBits(R13), R15
	MOVBLZX groupHead_indexBits(R13), R13

	// This leaves in each hash its bit of a filter, and above that the offset of its entry.
	PCALIGN $32
locate:
	MOVBLZX    (DI)(CX*1), AX
	MOVQ       Searcher_hashes(SI)(CX*8), DX
	HASH_TERM(R11, R12)
	MOVL       DX, Searcher_hashes(SI)(CX*8)
	SHRL       $const_filterBits, DX
	BZHIL      R13, DX, DX
	SHRXL      R15, DX, BX
	BZHIL      R15, DX, DX
	MOVL       (R14)(BX*4), BX
	SHLL       LINE_SHIFT, BX
	LEAL       (BX)(DX*8), BX
	PREFETCHT0 (R8)(BX*1)
	MOVL       BX, (Searcher_hashes+4)(SI)(CX*8)
	INCL       CX
	CMPL       CX, R10
	JNE        locate

filter:
	MOVL R10, R9
	MOVQ DI, R11
	MOVQ found+48(FP), DI
	XORL CX, CX
	XORL R10, R10
	XORL R15, R15
	JMP  check

	PCALIGN $32
packet:
	MOVBLZX    (R11)(CX*1), AX
	MOVL       Searcher_hashes(SI)(CX*8), DX
	MOVL       (Searcher_hashes+4)(SI)(CX*8), BX
	SHRXL      DX, entry_filter(R8)(BX*1), DX
	MOVL       entry_bucket(R8)(BX*1), BX
	MOVB       AX, hits_index(DI)(R10*1)
	MOVL       BX, hits_refs(DI)(R10*4)
	SHLL       LINE_SHIFT, BX
	ANDL       $1, DX
	CMOVLEQ    R15, BX
	PREFETCHT0 (R8)(BX*1)
	ADDL       DX, R10
	INCL       CX

check:
	CMPL CX, R9
	JNE  packet
	MOVQ R10, hits_count(DI)
	RET

// func probeExact(s *Searcher, group *groupHead, secret uint64, packets []uint8, found *hits)
TEXT ·probeExact(SB), NOSPLIT, $0-56
	MOVQ    s+0(FP), SI
	MOVQ    group+8(FP), R13
	MOVQ    packets_base+24(FP), DI
	MOVQ    packets_len+32(FP), R10
	MOVQ    Searcher_shared(SI), R8
	MOVQ    $0x9e3779b97f4a7c15, R9
	MOVBLZX (groupHead_masks+const_termWord)(R13), R11
	COLUMN(R11)
	MOVQ    (groupHead_masks+const_termMask)(R13), R12
	MOVL    groupHead_directory(R13), R14
	SHLL    LINE_SHIFT, R14
	ADDQ    R8, R14
	MOVBLZX groupHead_pageBits(R13), R15
	MOVBLZX groupHead_indexBits(R13), R13
	XORL    CX, CX

	// This leaves each packet's value in hashes, and the address of its entry in offsets.
	PCALIGN $32
locate:
	MOVBLZX    (DI)(CX*1), AX
	MOVQ       (R11)(AX*8), DX
	ANDQ       R12, DX
	MOVQ       DX, Searcher_hashes(SI)(CX*8)
	XORQ       secret+16(FP), DX
	MULXQ      R9, DX, BX
	XORL       BX, DX
	SHRL       $const_filterBits, DX
	BZHIL      R13, DX, DX
	SHRXL      R15, DX, BX
	BZHIL      R15, DX, DX
	ADDL       (R14)(BX*4), DX
	SHLL       LINE_SHIFT, DX
	ADDQ       R8, DX
	PREFETCHT0 (DX)
	MOVQ       DX, Searcher_offsets(SI)(CX*8)
	INCL       CX
	CMPL       CX, R10
	JNE        locate

	MOVL R10, R9
	MOVQ DI, R13
	MOVQ found+48(FP), DI
	MOVQ $(1<<const_rankShift-1), R11
	XORL CX, CX
	XORL R10, R10

	// The entry itself may pass for the value, and then gives the zero of unsure.
	PCALIGN $32
packet:
	MOVBLZX      (R13)(CX*1), AX
	MOVQ         Searcher_offsets(SI)(CX*8), BX
	CMPQ         exactEntry_unsure(BX), $0
	JNE          unsure
	VPBROADCASTQ Searcher_hashes(SI)(CX*8), Y0
	VPCMPEQQ     (BX), Y0, Y0
	VPAND        exactEntry_unsure(BX), Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPOR         X0, X1, X0
	VPSHUFD      $0x4e, X0, X1
	VPOR         X0, X1, X0
	VMOVQ        X0, BX
	MOVQ         LEAVES(SI)(AX*8), DX
	BETTER(tie)

store:
	MOVQ DX, LEAVES(SI)(AX*8)

next:
	INCL CX
	CMPL CX, R9
	JNE  packet
	MOVQ R10, hits_count(DI)
	VZEROUPPER
	RET

unsure:
	MOVL entry_bucket(BX), BX
	MOVB AX, hits_index(DI)(R10*1)
	MOVL BX, hits_refs(DI)(R10*4)
	INCL R10
	JMP  next

tie:
	BREAK_TIE
	JMP store

// func scanBuckets(s *Searcher, found *hits)
TEXT ·scanBuckets(SB), NOSPLIT, $0-16
	MOVQ s+0(FP), SI
	MOVQ found+8(FP), DI
	MOVQ Searcher_shared(SI), R8
	MOVQ $(1<<const_rankShift-1), R11
	MOVQ hits_count(DI), CX
	JMP  next

	// R9 is the record, R10 the end of the bucket, and AX the Searcher moved by the packet's place in a column.
	PCALIGN $32
packet:
	MOVBLZX hits_index(DI)(CX*1), AX
	LEAQ    (SI)(AX*8), AX
	MOVL    hits_refs(DI)(CX*4), R9
	SHLL    LINE_SHIFT, R9
	ADDQ    R8, R9
	MOVQ    bucket_bytes(R9), R10
	ADDQ    R9, R10
	ADDQ    $bucket__size, R9
	MOVQ    LEAVES(AX), DX

record:
	MOVWLZX record_terms(R9), R13
	LEAQ    record__size(R9), R14
	XORL    R15, R15
	TESTL   R13, R13
	JEQ     match

term:
	MOVBLZX const_termWord(R14), R12
	SHLL    COLUMN_SHIFT, R12
	MOVQ    Searcher_columns(AX)(R12*1), R12
	ANDQ    const_termMask(R14), R12
	XORQ    const_termValue(R14), R12
	ADDQ    $const_termBytes, R14
	ORQ     R12, R15
	DECL    R13
	JNE     term
	TESTQ   R15, R15
	JNE     other

match:
	MOVQ record_leaf(R9), BX
	BETTER(tie)

store:
	MOVQ DX, LEAVES(AX)

next:
	DECQ CX
	JGE  packet
	RET

other:
	// A rule of a filter has no clauses, so the next record follows its terms. Those below the best need no look.
	MOVQ R14, R9
	CMPQ R9, R10
	JCC  next
	MOVQ record_leaf(R9), BX
	ORQ  R11, BX
	CMPQ BX, DX
	JCC  record
	JMP  next

tie:
	BREAK_TIE
	JMP store

// The assembler has no name for PREFETCHW (R8)(AX*1).
#define PREFETCHW_COUNTER BYTE $0x41; BYTE $0x0f; BYTE $0x0d; BYTE $0x0c; BYTE $0x00

// func take(s *Searcher, packets []*flow.Packet, counts unsafe.Pointer) (differences Leaf)
TEXT ·take(SB), NOSPLIT, $0-48
	MOVQ s+0(FP), SI
	MOVQ packets_base+8(FP), DI
	MOVQ packets_len+16(FP), R9
	MOVQ counts+32(FP), R8
	MOVQ LEAVES(SI), R10
	XORL CX, CX
	XORL R11, R11 // differences
	XORL R12, R12 // bytes

	PCALIGN $32
packet:
	MOVQ LEAVES(SI)(CX*8), DX
	MOVL DX, AX
	ANDL $const_SlotMask, AX
	SHLL $const_countShift, AX
	PREFETCHW_COUNTER
	MOVQ (DI)(CX*8), BX
	MOVQ const_packetBuf(BX), BX
	MOVQ BX, (Searcher_Found+Found_Frames)(SI)(CX*8)
	MOVL const_bufferLen(BX), BX
	MOVL AX, (Searcher_uncounted+uncounted_counters)(SI)(CX*4)
	MOVL BX, (Searcher_uncounted+uncounted_lengths)(SI)(CX*4)
	ADDQ BX, R12
	XORQ R10, DX
	ORQ  DX, R11
	INCL CX
	CMPL CX, R9
	JNE  packet
	MOVQ R12, (Searcher_Found+Found_Bytes)(SI)
	MOVQ R11, differences+40(FP)
	RET
