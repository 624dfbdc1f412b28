"""Rows that are estimated, in place of being checked and timed."""

from collections.abc import Iterator
from dataclasses import replace

from warpfold_bench.engine.bench import Bench, rounded, with_kernel
from warpfold_bench.engine.protocol import Job
from warpfold_bench.estimate.cases import trace_case
from warpfold_bench.store.schema import Row
from warpfold_bench.workloads.lookup import op_of


class EstimatingBench(Bench):
    def measure(self, job: Job) -> Iterator[Row]:
        for impl in job.impls:
            row = Row(job.case, impl, "estimated", self.device.info.sku)
            try:
                with self._scope(impl):
                    traced = trace_case(job.case, impl, self.settings.seed, self.functions)
                    estimate, flops = traced.estimate(self.settings.estimate), op_of(job.case).flops(job.case)
            except Exception as error:
                yield self._failed(row, error)
                continue
            yield replace(
                with_kernel(row, traced.plan, job),
                bytes=traced.sizes.needed,
                flops=flops,
                ceiling_us=estimate.ceiling_us and rounded(estimate.ceiling_us),
                time_us=rounded(estimate.time_us),
                limit=estimate.limit,
                scratch_bytes=traced.plan and traced.plan.workspace_size,
            )
