package pktgen

import "fmt"

func (r Report) String() string {
	text := fmt.Sprintf("offered    %12d  %.3f Mpps for %.1f s\n", r.Offered, r.Rate(r.Offered)/1e6, r.Seconds) +
		fmt.Sprintf("received   %12d  %.3f Mpps\n", r.Received, r.Rate(r.Received)/1e6) +
		fmt.Sprintf("lost       %12d  %.4f%%, of which the sending queue refused %d\n", r.Lost(), 100*float64(r.Lost())/float64(max(r.Offered, 1)), r.Refused)
	if r.NewOffered > 0 {
		text += fmt.Sprintf("new flows  %12d  of which %d were received\n", r.NewOffered, r.NewReceived)
	}
	if r.Foreign > 0 {
		text += fmt.Sprintf("foreign    %12d\n", r.Foreign)
	}
	if l := r.Latency; l != nil {
		text += fmt.Sprintf("reordered  %12d\nlatency    median %.1f µs, 99%% %.1f µs, 99.9%% %.1f µs, longest %.1f µs\n", r.Reordered, l.Median, l.P99, l.P999, l.Max)
	}
	return text
}

func (s Search) String() string {
	verdict := "is"
	if s.Saturated {
		verdict = "is beyond what was offered,"
	}
	return fmt.Sprintf("\nThe zero-loss rate %s %.3f Mpps:\n%v\nAt half of it:\n%v", verdict, s.Best.Rate(s.Best.Offered)/1e6, s.Best, s.HalfLoad)
}
