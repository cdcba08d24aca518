// Package ofproto is the OpenFlow switch as the rest of the program uses it. It only
// joins the packages below it, and takes the slow path's lock for each call.
//
// When a barrier is answered or Sync returns, packets see every earlier change.
package ofproto
