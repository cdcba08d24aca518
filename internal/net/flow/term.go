package flow

import "math/bits"

// Term is one word of a megaflow: the key's word, under Mask, must equal Value.
type Term struct {
	Mask, Value uint64
	Word        Word
}

// stagedWords lists the forwarder's words by stage, without the origin.
var stagedWords = func() (words []Word) {
	for stage := range NumStages {
		for word := range Word(NumWords) {
			if word.Stage() == stage && word != WordInPort {
				words = append(words, word)
			}
		}
	}
	return words
}()

// AppendTerms appends, in the order of the stages, a term for each word that
// mask touches. InPort and RecircID are left out: they select a classifier.
func AppendTerms(terms []Term, key, mask *Key) []Term {
	keyWords, maskWords := key.Words(), mask.Words()
	for _, word := range stagedWords {
		if bits := maskWords[word]; bits != 0 {
			terms = append(terms, Term{Word: word, Mask: bits, Value: keyWords[word] & bits})
		}
	}
	return terms
}

// Mix hashes two words by folding their product. A table that hostile traffic
// can fill must have a secret mixed into both.
func Mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	return high ^ low
}
