package page

import (
	"cmp"
	"math"
)

// Point is in the units of its chart, until that is drawn.
type Point struct{ X, Y float64 }

// Series is one line.
type Series struct {
	Name   string
	Points []Point
}

// Chart has lines over two axes, which begin at zero unless they are logarithmic.
type Chart struct {
	XTitle, YTitle string
	XText, YText   func(float64) string
	XStep          float64 // between ticks; zero for what suits
	LogY           bool
	Series         []Series
}

// Add leaves out a line without points.
func (c *Chart) Add(name string, points []Point) {
	if len(points) > 0 {
		c.Series = append(c.Series, Series{name, points})
	}
}

// Mark is a tick or a point, in the picture's coordinates.
type Mark struct {
	X, Y float64
	Text string
}

// Drawing is a chart as the template needs it.
type Drawing struct {
	XTicks, YTicks []Mark
	Lines          [][]Mark
}

// The plot's edges in page.html.
const left, right, top, bottom = 96, 770, 12, 282

// axis runs from low to high in whole steps.
type axis struct{ low, high, step float64 }

func newAxis(low, high, step float64) axis {
	const mostTicks = 6
	high = max(high, low+1e-9)
	for i, power := 0, math.Pow(10, math.Floor(math.Log10((high-low)/mostTicks))); step == 0; i++ {
		if try := power * []float64{1, 2, 5, 10}[i]; (high-low)/try <= mostTicks || i == 3 {
			step = try
		}
	}
	return axis{math.Floor(low/step) * step, math.Ceil(high/step-1e-9) * step, step}
}

func (a axis) place(value, from, to float64) float64 {
	return math.Round(10*(from+(to-from)*(value-a.low)/cmp.Or(a.high-a.low, 1))) / 10
}

func (a axis) ticks() (values []float64) {
	for i := 0.0; a.low+i*a.step <= a.high+a.step/2; i++ {
		values = append(values, a.low+i*a.step)
	}
	return values
}

// Draw lays the chart out.
func (c *Chart) Draw() (d Drawing) {
	scale, unscale, yStep, lowY := func(y float64) float64 { return y }, func(y float64) float64 { return y }, 0.0, 0.0
	if c.LogY {
		scale, unscale = func(y float64) float64 { return math.Log10(max(y, 1e-3)) }, func(y float64) float64 { return math.Pow(10, y) }
		yStep, lowY = 1, math.Inf(1)
	}
	highX, highY := 0.0, math.Inf(-1)
	for _, s := range c.Series {
		for _, p := range s.Points {
			highX, lowY, highY = max(highX, p.X), min(lowY, scale(p.Y)), max(highY, scale(p.Y))
		}
	}
	if highY == 0 && !c.LogY {
		highY = 1
	}
	x, y := newAxis(0, highX, c.XStep), newAxis(lowY, highY, yStep)
	for _, value := range x.ticks() {
		d.XTicks = append(d.XTicks, Mark{X: x.place(value, left, right), Text: c.XText(value)})
	}
	for _, value := range y.ticks() {
		d.YTicks = append(d.YTicks, Mark{Y: y.place(value, bottom, top), Text: c.YText(unscale(value))})
	}
	for _, s := range c.Series {
		var line []Mark
		for _, p := range s.Points {
			line = append(line, Mark{x.place(p.X, left, right), y.place(scale(p.Y), bottom, top), s.Name + ": " + c.XText(p.X) + ", " + c.YText(p.Y)})
		}
		d.Lines = append(d.Lines, line)
	}
	return d
}
