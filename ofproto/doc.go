// Package ofproto is the OpenFlow switch: bridges, their ports, and the
// connections over which controllers program them.
//
// One mutex, owned by Switch, guards every bridge, table and cache below this
// package. Exported methods take it themselves. Nobody writes to a socket or
// calls a Device while holding it, so a slow peer delays only itself.
//
// A change to the tables is a transaction, and only its net difference reaches
// the megaflow cache. When a barrier is answered or Sync returns, packets see
// every earlier change.
package ofproto
