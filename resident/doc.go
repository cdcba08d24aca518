// Package resident finds the best of many prioritized rules for each packet of a
// burst, in memory that the control process writes and all workers read.
//
// The simple design: each rule belongs to one group, a search asks every group, and
// the highest priority wins. A group hashes some bits that all its rules match on, and
// finds a short bucket of rules to compare. So rules of many masks share a group, and
// few groups hold a table of filters. Two kinds of group go further:
//
//   - Where rules differ in the prefix of one address, a bucket leads to a trie that
//     takes a byte at a step.
//   - The rules that are clauses of conjunctions all count, not only the best.
//
// Nothing that a worker can reach is ever written again. An edit copies the few blocks
// on its path, and one store then shows workers all the edits of a commit, or none of
// them if control dies first. The caller says when old blocks are out of use.
//
// A Table belongs to one goroutine at a time, and a Searcher to one worker.
package resident
