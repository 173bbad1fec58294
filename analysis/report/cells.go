package report

import (
	"fmt"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/moeprobe/moeprobe/analysis/units"
)

const (
	notMeasured = "-"
	lineWidth   = 100
)

// A format writes a figure, or the mark of one that was not measured.
type format func(float64) string

func measured(write format) format {
	return func(figure float64) string {
		if !known(figure) {
			return notMeasured
		}
		return write(figure)
	}
}

var (
	number       = measured(units.Number)
	count        = measured(func(n float64) string { return fmt.Sprintf("%.0f", n) })
	megabytes    = measured(func(bytes float64) string { return units.Number(bytes / 1e6) })
	milliseconds = measured(func(ns float64) string { return units.Number(ns / 1e6) })
	seconds      = measured(func(ns float64) string { return units.Number(ns / 1e9) })
	memory       = measured(func(bytes float64) string { return units.Memory(int64(bytes)) })
	// Only all and nothing are shown as 100% and 0%.
	percent = measured(func(share float64) string {
		switch {
		case share > 0 && share < 0.005:
			return "<1%"
		case share >= 0.995 && share < 1:
			return ">99%"
		}
		return fmt.Sprintf("%.0f%%", 100*share)
	})
)

// page gathers the text report.
type page struct {
	strings.Builder
}

func (p *page) line(format string, args ...any) {
	p.WriteString(units.Text(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) heading(format string, args ...any) {
	p.WriteString("\n")
	p.line(format, args...)
}

// bullet wraps at spaces only, so that a path stays whole.
func (p *page) bullet(content string) {
	line := "  *"
	for word := range strings.FieldsSeq(units.Text(content)) {
		if len(line) > 3 && len(line)+1+len(word) > lineWidth {
			p.line("%s", line)
			line = "   "
		}
		line += " " + word
	}
	p.line("%s", line)
}

// table aligns the first column left and the others right.
func (p *page) table(header table.Row, rows []table.Row) {
	t := table.NewWriter()
	style := table.StyleDefault
	style.Options = table.OptionsNoBordersAndSeparators
	style.Format.Header = text.FormatDefault
	style.Box.PaddingLeft, style.Box.PaddingRight = "  ", ""
	t.SetStyle(style)
	var columns []table.ColumnConfig
	for i := 2; i <= len(header); i++ {
		columns = append(columns, table.ColumnConfig{Number: i, Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.SetColumnConfigs(columns)
	t.AppendHeader(header)
	t.AppendRows(rows)
	for line := range strings.Lines(t.Render()) {
		p.line("%s", strings.TrimRight(line, " \n"))
	}
}
