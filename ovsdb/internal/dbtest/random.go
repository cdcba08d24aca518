package dbtest

import (
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// Generator draws from few values, so that rows collide and refer to each
// other. It chooses every UUID, so that two servers give comparable answers.
type Generator struct {
	*rand.Rand
	schema *ovsdb.Schema
	faulty bool // the transaction has its one deliberate fault; of two, servers may report either
}

// NewGenerator returns a generator whose output depends only on the seed.
func NewGenerator(schema *ovsdb.Schema, seed uint64) *Generator {
	return &Generator{Rand: rand.New(rand.NewPCG(seed, 0)), schema: schema}
}

func (g *Generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *Generator) rarely() bool {
	if g.faulty || g.IntN(100) != 0 {
		return false
	}
	g.faulty = true
	return true
}

func (g *Generator) list(n int, element func() string) string {
	var elements []string
	for range n {
		elements = append(elements, element())
	}
	return strings.Join(elements, ",")
}

func (g *Generator) uuid(table string) string {
	return fmt.Sprintf(`"%08x-0000-4000-8000-00000000000%d"`, table[0], g.IntN(6))
}

func (g *Generator) atom(base *ovsdb.BaseType, table *ovsdb.Table) string {
	if g.rarely() {
		return g.pick("null", "1.5", `"long text"`, "true", "[]", `["uuid","x"]`, "9223372036854775807", "-9223372036854775808")
	}
	switch {
	case base.Atomic == ovsdb.Integer:
		return fmt.Sprint(g.IntN(7) - 2)
	case base.Atomic == ovsdb.Real:
		return g.pick("0", "0.5", "-2", "4", "-0.25", "32")
	case base.Atomic == ovsdb.Boolean:
		return g.pick("true", "false")
	case base.Atomic == ovsdb.String && base.Enum.Len() == 0 && g.IntN(5) == 0:
		return g.pick(`""`, `"é\n"`, `"a\""`, `"ab"`)
	case base.Atomic == ovsdb.String:
		return `"` + g.pick("a", "b", "c", "d", "e", "f") + `"`
	case base.RefTable != "":
		return `["uuid",` + g.uuid(base.RefTable) + "]"
	default:
		return `["uuid",` + g.uuid(table.Name) + "]"
	}
}

func (g *Generator) datum(t ovsdb.Type, table *ovsdb.Table) string {
	n := t.Min + g.IntN(min(t.Max, 2)-t.Min+1)
	if g.rarely() {
		n = g.IntN(5)
	}
	var previous string
	key := func() string {
		next := g.atom(&t.Key, table)
		for n == 2 && next == previous && t.Max > 1 && !g.rarely() {
			next = g.atom(&t.Key, table)
		}
		previous = next
		return next
	}
	switch {
	case t.IsMap():
		return `["map",[` + g.list(n, func() string { return "[" + key() + "," + g.atom(&t.Value, table) + "]" }) + "]]"
	case n == 1 && g.IntN(2) == 0:
		return key()
	default:
		return `["set",[` + g.list(n, key) + "]]"
	}
}

func (g *Generator) column(table *ovsdb.Table) ovsdb.Column {
	return table.UserColumns()[g.IntN(len(table.UserColumns()))]
}

// Row returns a <row> with about one in so many of the table's columns.
func (g *Generator) Row(table *ovsdb.Table, oneIn int) string {
	var members []string
	for _, c := range table.UserColumns() {
		if g.IntN(oneIn) == 0 {
			members = append(members, fmt.Sprintf("%q:%s", c.Name, g.datum(c.Type, table)))
		}
	}
	return "{" + strings.Join(members, ",") + "}"
}

// Condition returns a <condition>, which is valid more often than not.
func (g *Generator) Condition(table *ovsdb.Table) string {
	c := g.column(table)
	if g.IntN(3) == 0 {
		c = table.Columns[0]
	}
	function := g.pick("==", "==", "!=", "includes", "excludes")
	if numeric := c.Type.Key.Atomic <= ovsdb.Real && c.Type.Max == 1; numeric && g.IntN(2) == 0 || g.rarely() {
		function, c.Type.Min = g.pick("<", "<=", ">", ">="), 1
	}
	return fmt.Sprintf("[%q,%q,%s]", c.Name, function, g.datum(c.Type, table))
}

func (g *Generator) mutation(table *ovsdb.Table) string {
	c := g.column(table)
	switch numeric := c.Type.Key.Atomic <= ovsdb.Real && !c.Type.IsMap(); {
	case c.Type.Key.Atomic == ovsdb.Real: // ovsdb-server prints only 15 digits, and tells -0 from 0
		return fmt.Sprintf("[%q,%s]", c.Name, g.pick(`"+=",4`, `"-=",0.5`, `"*=",8`, `"/=",2`, `"/=",0`, `"%=",2`))
	case numeric && (c.Type.IsScalar() || g.IntN(2) == 0) || g.rarely():
		arithmetic := fmt.Sprintf("[%q,%q,%s]", c.Name, g.pick("+=", "-=", "*=", "/=", "%="), g.atom(&c.Type.Key, table))
		// ovsdb-server 3.1 crashes when it multiplies by zero, and misses overflows with a negative factor.
		return strings.NewReplacer(`"*=",0]`, `"*=",3]`, `"*=",-`, `"/=",-`).Replace(arithmetic)
	case c.Type.IsScalar() && !g.rarely():
		return g.mutation(table)
	case c.Type.IsMap() && g.IntN(4) == 0:
		return fmt.Sprintf(`[%q,"delete",%s]`, c.Name, g.datum(ovsdb.Set(c.Type.Key), table))
	default:
		return fmt.Sprintf("[%q,%q,%s]", c.Name, g.pick("insert", "insert", "delete"), g.datum(c.Type, table))
	}
}

func (g *Generator) operation() string {
	table := g.schema.Table(g.pick("Shelf", "Shelf", "Shelf", "Book", "Book", "Reader"))
	head := func(op string) string { return fmt.Sprintf(`{"op":%q,"table":%q`, op, table.Name) }
	where := `,"where":[` + g.list(1+g.IntN(8)/7-g.IntN(8)/7, func() string { return g.Condition(table) }) + "]"
	switch n := g.IntN(20); {
	case g.rarely():
		return g.pick(`{"op":"abort"}`, `{"op":"commit","durable":true}`, `{"op":"comment","comment":"x"}`, `{"op":"assert","lock":"x"}`,
			`{"op":"fly"}`, `7`, head("select")+"}", head("insert")+`,"row":{"nothing":1}}`, `{"op":"delete","table":"Nothing","where":[]}`)
	case n < 6:
		id := g.uuid(table.Name)
		insert := head("insert") + `,"uuid":` + id + `,"row":` + g.Row(table, 3) + "}"
		if table.IsRoot {
			return insert
		}
		return insert + `,{"op":"mutate","table":"Shelf","where":[["_uuid","==",["uuid",` + g.uuid("Shelf") + `]]],` +
			`"mutations":[["books","insert",["uuid",` + id + `]]]}`
	case n < 10:
		return head("update") + where + `,"row":` + g.Row(table, len(table.UserColumns())) + "}"
	case n < 14:
		return head("mutate") + where + `,"mutations":[` + g.mutation(table) + "]}"
	case n < 15: // on one row, since several could fail differently and in any order
		return head("mutate") + `,"where":[["_uuid","==",["uuid",` + g.uuid(table.Name) + `]]],"mutations":[` + g.mutation(table) + "," + g.mutation(table) + "]}"
	case n < 16:
		return head("delete") + where + "}"
	case n < 19:
		return head("select") + where + fmt.Sprintf(`,"columns":[%q,%q]}`, g.column(table).Name, g.pick("_uuid", g.column(table).Name))
	default:
		return head("wait") + where + fmt.Sprintf(`,"timeout":0,"columns":[%q],"until":%q,"rows":[%s]}`,
			g.column(table).Name, g.pick("==", "!="), g.list(g.IntN(2), func() string { return g.Row(table, 8) }))
	}
}

// Operations returns the comma-separated operations of one transaction.
func (g *Generator) Operations() string {
	g.faulty = false
	return g.list(1+g.IntN(2)*g.IntN(4), g.operation)
}
