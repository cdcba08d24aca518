// Package xlate walks a packet's key through the OpenFlow pipeline, and says what
// the forwarder should do with every packet like it.
//
// A translation changes nothing. Its Result lists the datapath actions, the bits
// of the key that decided them, what else they depend on, and what a packet would
// count or teach. Misses, revalidation, packet-out and traces all use it.
//
// The invariant: code here may branch on a bit of the key, or copy it, only after
// reading it through an accessor of access.go, which adds it to the mask. Bits that
// the pipeline itself wrote are not read from the packet. Anything else that it
// consults must be named by depend, and passed to Invalidate when it changes.
//
// Several Translators may work at once, so a translation may only read the datapath.
// What it fills in on demand lies under Datapath.memo. All else is for one caller at a
// time, and not while a Translator works.
package xlate
