// Package top shows a running switch live in a terminal.
//
// It is a client: all that it shows is the difference between two of perf's
// snapshots. Its state belongs to the terminal program's own goroutine.
package top

import (
	"context"
	"strconv"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/perf"
)

const (
	flowsAskedFor = 50
	patience      = 10 * time.Second
)

type reading struct {
	snapshot *perf.Snapshot
	flows    perf.BusyFlows
	err      error
}

func read(client unixctl.Client) reading {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	r := reading{snapshot: new(perf.Snapshot)}
	if r.err = client.JSON(ctx, r.snapshot, perf.ShowCommand); r.err == nil && len(r.snapshot.Workers) > 0 {
		r.err = client.JSON(ctx, &r.flows, perf.FlowsCommand, strconv.Itoa(flowsAskedFor))
	}
	return r
}

type model struct {
	interval
	client        unixctl.Client
	every         time.Duration
	err           error // of the latest reading; the figures are then older
	paused        bool
	width, height int
}

// Run takes over the terminal until the user quits. It outlasts a restart of the switch.
func Run(client unixctl.Client, every time.Duration) error {
	first := read(client)
	if first.err != nil {
		return first.err
	}
	_, err := tea.NewProgram(model{interval: interval{first.snapshot, first.snapshot, first.flows}, client: client, every: every}).Run()
	return err
}

func (m model) Init() tea.Cmd { return m.readAfter(0) }

func (m model) readAfter(wait time.Duration) tea.Cmd {
	return tea.Tick(wait, func(time.Time) tea.Msg { return read(m.client) })
}

func (m model) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	switch message := message.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = message.Width, message.Height
	case tea.KeyPressMsg:
		switch message.String() {
		case "q", "esc", "ctrl+c":
			return m, tea.Quit
		case "p", "space":
			m.paused = !m.paused
		}
	case reading:
		if m.err = message.err; m.err == nil && !m.paused {
			m.interval = interval{m.now, message.snapshot, message.flows}
		}
		return m, m.readAfter(m.every)
	}
	return m, nil
}

func (m model) View() tea.View {
	status := "q quits, p pauses"
	switch {
	case m.err != nil:
		status = m.err.Error()
	case m.now.ForwarderError != "":
		status = m.now.ForwarderError
	case m.paused:
		status = "paused; p resumes"
	}
	view := tea.NewView(m.screen(logging.Printable(status), m.width, m.height))
	view.AltScreen = true
	return view
}
