package bench

import (
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// The workloads here show what a port's queues and a bridge's sampling cost.

func portWorkloads() []Workload {
	share := func(of string) []Metric { return []Metric{rate[0], {Name: "of " + of, Unit: "times"}} }
	return []Workload{
		{Name: "queues", About: "port-to-port by way of 8 queues of linux-htb, with limits that are not reached", metrics: share("port-to-port"), alone: true, run: queues},
		{Name: "sflow", About: "routing, with one frame in 1,000 sampled", metrics: share("routing"), alone: true,
			run: func(s *subject) []float64 { return s.sampled("sFlow", "sflow") }},
		{Name: "ipfix", About: "the same by IPFIX", metrics: share("routing"), alone: true,
			run: func(s *subject) []float64 { return s.sampled("IPFIX", "ipfix") }},
	}
}

func queues(s *subject) []float64 {
	const count, portLimit = 8, 400_000_000_000
	s.addSwitch(1, "in_port=1,actions="+toSink)
	frames := eachOnce(1024)
	for i, frame := range frames {
		frame[5] = byte(i % count) // of the destination address
	}
	plain := s.replay(frames)[0]

	operations, rows := []client.Operation{}, map[int]client.Named{}
	for id := range count {
		rows[id] = client.Named(fmt.Sprint("queue", id))
		settings := options{"min-rate": fmt.Sprint(portLimit / count / 2), "max-rate": fmt.Sprint(portLimit / 2), "priority": fmt.Sprint(id % 2)}
		operations = append(operations, client.Insert("Queue", client.Row{"other_config": client.Map(settings)}).As(rows[id]))
	}
	qos := client.Row{"type": "linux-htb", "other_config": client.Map(options{"max-rate": fmt.Sprint(portLimit)}), "queues": client.Map(rows)}
	s.apply(append(operations, client.Insert("QoS", qos).As("qos"), client.Update("Port", client.Row{"qos": client.Named("qos")}, named(sink(firstSink).name)))...)
	s.program(bridge, numbered(count, func(id int) string {
		return fmt.Sprintf("priority=40000,in_port=1,dl_dst=00:00:00:00:00:%02x/00:00:00:00:00:ff,actions=set_queue:%[1]d,%s", id, toSink)
	})...)
	shaped := s.steadyRate(bridge)
	return []float64{shaped, shaped / plain}
}

// sampled measures routing before and after the bridge gets a row of that table, in that column.
func (s *subject) sampled(table, column string) []float64 {
	s.addSwitch(2, routes(1000, nextHop)...)
	plain := s.replay(eachOnce(1 << 14))[0]
	row := client.Row{"targets": "127.0.0.1:6343", "sampling": 1000}
	s.apply(client.Insert(table, row).As("row"), client.Update("Bridge", client.Row{column: client.Named("row")}, named(bridge)))
	sampled := s.steadyRate(bridge)
	return []float64{sampled, sampled / plain}
}
