package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// Export returns a switch's state as a file, and names all that a file cannot hold.
func Export(ctx context.Context, target Switch) (file *manifest.Row, omitted []string, err error) {
	x := &exporter{session: session{Switch: target}}
	defer x.close()
	if err := x.step(ctx, x.open); err != nil {
		return nil, nil, err
	}
	file = x.row(x.root())
	for _, bridge := range file.Children[manifest.BridgeTable] {
		if err := x.step(ctx, func(ctx context.Context) error { return x.objects(ctx, bridge) }); err != nil {
			return nil, nil, err
		}
	}
	return file, x.omitted, nil
}

type exporter struct {
	session
	omitted []string
}

func (x *exporter) row(source *ovsdb.Row) *manifest.Row {
	row, omitted := manifest.FromDatabase(source)
	x.omitted = append(x.omitted, omitted...)
	for _, link := range manifest.Links[row.Table] {
		for _, child := range x.children(source, link.Table) {
			row.Children[link.Table] = append(row.Children[link.Table], x.row(child))
		}
	}
	return row
}

func (x *exporter) objects(ctx context.Context, bridge *manifest.Row) error {
	source := x.bridge(bridge.Name)
	conn, err := x.channel(ctx, source)
	if err != nil {
		return err
	}
	found, err := dump(ctx, conn)
	if err != nil {
		return fmt.Errorf("bridge %q: %w", bridge.Name, err)
	}
	if found.unreadable > 0 {
		x.omitted = append(x.omitted, fmt.Sprintf("Bridge %q: %d flows have fields or actions that are not supported", bridge.Name, found.unreadable))
	}
	syntax := x.syntax(source, &conn.Codec)
	bridge.Objects[manifest.Flow] = nil
	for _, o := range found.objects {
		o.line.Text = o.text(&conn.Codec, syntax)
	}
	// A switch dumps in an order of its own, and two exports should differ only where the switches do.
	slices.SortFunc(found.objects, func(a, b *object) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), strings.Compare(a.line.Text, b.line.Text))
	})
	for _, o := range found.objects {
		bridge.Objects[o.kind] = append(bridge.Objects[o.kind], o.line)
	}
	return nil
}
