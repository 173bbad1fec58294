package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/moeprobe/moeprobe/analysis/report"
)

func reportCommand() *cli.Command {
	return &cli.Command{
		Name:      "report",
		Usage:     "report on recordings, PyTorch profiler traces and Nsight Systems exports",
		ArgsUsage: "FILE...",
		Flags: []cli.Flag{
			&cli.IntFlag{Name: "run", Usage: "show the routing, experts and tokens of run `N`, counted from 1", DefaultText: "a run that ended well"},
			&cli.StringFlag{Name: "rules", Usage: "add the rules in `FILE` to those that sort GPU kernels into families"},
			jsonFlag(),
		},
		Action: func(c *cli.Context) error {
			before, after, _ := splitArguments(c)
			paths := slices.Concat(before, after)
			if len(paths) == 0 {
				return usagef("report needs a recording, such as demo.moe, or a trace")
			}
			if err := positive(c, "run"); err != nil {
				return err
			}
			return report.Write(c.App.Writer, paths, report.Options{JSON: c.Bool("json"), Run: c.Int("run"), Rules: c.String("rules")})
		},
	}
}
