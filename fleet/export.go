package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// Export returns a switch's state as a file, and names all that a file cannot hold.
func Export(ctx context.Context, target Switch) (file *manifest.Row, omitted []string, err error) {
	x := &exporter{session: session{Switch: target}, reached: map[ovsdb.UUID]bool{}}
	defer x.close()
	if err := x.step(ctx, x.open); err != nil {
		return nil, nil, err
	}
	file = x.row(x.root(), "")
	for _, bridge := range file.Children[manifest.BridgeTable] {
		if err := x.step(ctx, func(ctx context.Context) error { return x.objects(ctx, bridge) }); err != nil {
			return nil, nil, err
		}
	}
	err = x.step(ctx, func(ctx context.Context) error {
		x.nameTheRest(ctx)
		return x.extras(ctx, file)
	})
	return file, x.omitted, err
}

type exporter struct {
	session
	reached map[ovsdb.UUID]bool
	omitted []string
}

func (x *exporter) omit(format string, args ...any) {
	x.omitted = append(x.omitted, fmt.Sprintf(format, args...))
}

func (x *exporter) row(source *ovsdb.Row, name string) *manifest.Row {
	row, omitted := manifest.FromDatabase(source, name, x.withNames(source))
	x.omitted, x.reached[source.UUID()] = append(x.omitted, omitted...), true
	for _, link := range manifest.Links(row.Table) {
		for _, child := range x.linked(source, link) {
			if x.reached[child.id] = true; vswitch.CheckColumn(row.Table, link.Column) == nil {
				row.Children[link.Table] = append(row.Children[link.Table], x.row(child.row, child.name))
			}
		}
		// Mirrors may share a name, and two exports should differ only where the switches do.
		slices.SortStableFunc(row.Children[link.Table], func(a, b *manifest.Row) int {
			if a.Name != b.Name {
				return strings.Compare(a.Name, b.Name)
			}
			return strings.Compare(fmt.Sprint(a.Values), fmt.Sprint(b.Values))
		})
	}
	return row
}

// nameTheRest names the rows that nothing uses, and the routes, which need addresses that only the host can give.
func (x *exporter) nameTheRest(ctx context.Context) {
	for _, table := range x.schema.Tables {
		if unused := slices.DeleteFunc(x.rows.Rows(table.Name), func(row *ovsdb.Row) bool { return x.reached[row.UUID()] }); len(unused) > 0 {
			x.omit("%s: %d rows that nothing in the file uses", table.Name, len(unused))
		}
	}
	routes, _ := x.control(ctx, "ovs/route/show")
	for line := range strings.Lines(routes) {
		if route, byHand := strings.CutPrefix(strings.TrimSpace(line), "User: "); byHand {
			x.omit("the route %s, which was added by hand", route)
		}
	}
}

func (x *exporter) extras(ctx context.Context, row *manifest.Row) error {
	for _, name := range manifest.Extras[row.Table] {
		found, err := extraKinds[name].read(ctx, &x.session, x.holder(row.Name))
		if _, refused := errors.AsType[unixctl.Refusal](err); !x.own && (refused || errors.Is(err, errNoControl)) {
			x.omit("%s %q: any %s: %v", row.Table, row.Name, name, err)
		} else if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		slices.SortFunc(found, func(a, b extra) int { return strings.Compare(a.key, b.key) })
		for _, e := range found {
			row.Extras[name] = append(row.Extras[name], manifest.Line{Text: extraKinds[name].text(e)})
		}
	}
	return nil
}

func (x *exporter) objects(ctx context.Context, bridge *manifest.Row) error {
	source := x.bridge(bridge.Name)
	conn, err := x.channel(ctx, source)
	if err != nil {
		return err
	}
	found, err := x.dump(ctx, bridge.Name, conn)
	if err != nil {
		return fmt.Errorf("bridge %q: %w", bridge.Name, err)
	}
	if found.unreadable > 0 {
		x.omit("Bridge %q: %d flows have fields or actions that are not supported", bridge.Name, found.unreadable)
	}
	if found.ambiguous > 0 {
		x.omit("Bridge %q: whether the push_vlan of %d flows stands for mod_vlan_vid: %v", bridge.Name, found.ambiguous, errNoControl)
	}
	bridge.Objects[manifest.Flow] = nil
	objects := x.readable(source, &conn.Codec, found.objects)
	// A switch dumps in an order of its own, and two exports should differ only where the switches do.
	slices.SortFunc(objects, func(a, b *object) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), strings.Compare(a.line.Text, b.line.Text))
	})
	for _, o := range objects {
		bridge.Objects[o.kind] = append(bridge.Objects[o.kind], o.line)
	}
	standard := defaultFlow(&conn.Codec)
	bridge.NoDefaultFlow = x.learns(source) && !slices.ContainsFunc(objects, func(o *object) bool { return o.id == standard.id })
	return x.extras(ctx, bridge)
}

// readable gives the objects their text, and leaves out any whose text apply would refuse.
func (x *exporter) readable(bridge *ovsdb.Row, c *openflow.Codec, objects []*object) (kept []*object) {
	syntax, ports := x.syntax(bridge, c), map[string]openflow.Port{}
	for number, name := range syntax.PortNames {
		ports[name] = number
	}
	reading := syntaxFor(ports)
	reading.TLV = c.TLV
	refusals, share := make([]error, len(objects)), len(objects)/runtime.GOMAXPROCS(0)+1
	var work sync.WaitGroup
	for first := 0; first < len(objects); first += share {
		work.Go(func() {
			own := &openflow.Codec{Version: c.Version, TLV: c.TLV, Keep10: c.Keep10}
			for i, o := range objects[first:min(first+share, len(objects))] {
				o.line.Text = o.text(own, syntax)
				_, refusals[first+i] = parse(o.kind, o.line.Text, own, reading, addedFlow)
			}
		})
	}
	work.Wait()
	for i, o := range objects {
		if refusals[i] != nil {
			x.omit("Bridge %q: %s: %v", nameOf(bridge), o.line.Text, refusals[i])
		} else {
			kept = append(kept, o)
		}
	}
	return kept
}
