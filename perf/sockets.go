package perf

import "github.com/dpdkswitchd/dpdkswitchd/vswitch"

type socket = *vswitch.SocketState

var (
	sockets = newScope(func(s *Snapshot, visit func(socket, ...string)) {
		for i := range s.Sockets {
			visit(&s.Sockets[i], s.Sockets[i].Name)
		}
	}, "socket")
	socketDrops = newScope(func(s *Snapshot, visit func(uint64, ...string)) {
		sockets.each(s, func(k socket, _ ...string) {
			for reason, count := range k.Drops {
				visit(count, k.Name, reason)
			}
		})
	}, "socket", "reason")
)

func (s *Snapshot) socketTable() Table {
	table := Table{{"TUNNEL SOCKET", "STATE", ">RECEIVED", ">SENT", "DROPPED"}}
	sockets.each(s, func(k socket, _ ...string) {
		table.Add(k.Name, map[bool]string{true: "open", false: "failed"}[k.Error == ""], k.Rx.Packets, k.Tx.Packets, describeDrops(k.Drops, k.Missed))
	})
	return table
}
