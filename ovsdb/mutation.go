package ovsdb

import (
	"cmp"
	"math"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

type mutation struct {
	column   *Column
	mutator  string
	argument Datum
}

func (p *datumParser) mutation(t *Table, json jsonrpc.Value) (mutation, error) {
	c, mutator, argument, err := triple(t, json)
	if err != nil {
		return mutation{}, err
	} else if c.Immutable {
		return mutation{}, immutableError(t, c).In(json)
	}
	var argumentType Type
	applies := !c.Type.IsScalar()
	switch mutator {
	case "+=", "-=", "*=", "/=", "%=":
		argumentType = Scalar(Base(c.shape.key))
		applies = c.Type.isNumeric() && (mutator != "%=" || c.shape.key == Integer)
	case "insert":
		argumentType = c.Type.Sized(0, c.Type.Max)
	case "delete":
		argumentType = c.Type.Sized(0, Unlimited)
		if argument.At(0).Text() != "map" { // keys alone delete a map's pairs too
			argumentType.Value = BaseType{}
		}
	default:
		return mutation{}, Errorf("unknown mutator", "%q is not a mutator; use +=, -=, *=, /=, %%=, insert or delete", mutator)
	}
	if !applies {
		return mutation{}, operatorMismatch(c, mutator, json)
	}
	d, err := p.parse(&argumentType, argument)
	if err != nil && mutator == "delete" && argumentType.IsMap() {
		err = syntaxError(argument, "expected pairs or keys to delete: %v", err)
	}
	return mutation{c, mutator, d}, err
}

// apply returns the mutated value.
func (m *mutation) apply(d Datum) (Datum, error) {
	switch m.mutator {
	case "insert":
		d = d.edit(m.argument, func(have, edit string) string { return cmp.Or(have, edit) })
	case "delete":
		d = d.edit(m.argument, func(have, edit string) string {
			if have == edit || m.argument.value == Void {
				return ""
			}
			return have
		})
	default:
		return m.calculate(d)
	}
	return d, m.column.Type.checkSize(d)
}

func (m *mutation) calculate(d Datum) (Datum, error) {
	if d.packed != "" && (m.mutator == "/=" || m.mutator == "%=") && m.argument.packed == atomicTypes[d.key].zero {
		return Datum{}, Errorf("domain error", "the operand of %q cannot be 0", m.mutator)
	}
	var packed []byte
	for atom := range d.all() {
		var inRange bool
		if d.key == Integer {
			var result int64
			result, inRange = calculateInteger(unpackInteger(atom), m.mutator[0], unpackInteger(m.argument.packed))
			packed = packInteger(packed, result)
		} else {
			result := calculateReal(unpackReal(atom), m.mutator[0], unpackReal(m.argument.packed))
			packed, inRange = packReal(packed, result), !math.IsInf(result, 0)
		}
		if !inRange {
			return Datum{}, Errorf("range error", "%q overflows column %s, whose numbers have 64 bits", m.mutator, m.column.Name)
		}
	}
	if err := m.column.Type.checkAtoms(Datum{string(packed), d.shape}); err != nil {
		return Datum{}, err
	}
	d, distinct := d.sorted(string(packed))
	if !distinct {
		return Datum{}, Errorf(TagConstraint, "%q would make two elements of the set in column %s equal", m.mutator, m.column.Name)
	}
	return d, nil
}

func calculateInteger(x int64, operator byte, y int64) (result int64, inRange bool) {
	negatesMinimum := x == math.MinInt64 && y == -1
	switch operator {
	case '+':
		return x + y, x+y > x == (y > 0)
	case '-':
		return x - y, x-y < x == (y > 0)
	case '*':
		return x * y, y == 0 || x*y/y == x && !negatesMinimum
	case '/':
		return x / y, !negatesMinimum
	default:
		return x % y, !negatesMinimum
	}
}

func calculateReal(x float64, operator byte, y float64) float64 {
	switch operator {
	case '+':
		return x + y
	case '-':
		return x - y
	case '*':
		return x * y
	default:
		return x / y
	}
}
