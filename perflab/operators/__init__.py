"""The built-in operators, and their tuned kernels as functions of arrays."""

from perflab.model import Operator, choose
from perflab.operators.activation import RELU, relu
from perflab.operators.global_pooling import GLOBAL_AVERAGE_POOL, global_average_pool
from perflab.operators.products.fixed_point import BNNM, bnnm
from perflab.operators.products.general import GEMM, gemm
from perflab.operators.window_pooling import AVERAGE_POOL, MAX_POOL, SUM_POOL, average_pool, max_pool, sum_pool

OPERATORS = {each.name: each for each in (RELU, GLOBAL_AVERAGE_POOL, SUM_POOL, AVERAGE_POOL, MAX_POOL, GEMM, BNNM)}

__all__ = ["OPERATORS", "average_pool", "bnnm", "find", "gemm", "global_average_pool", "max_pool", "relu", "sum_pool"]


def find(operator: str | Operator) -> Operator:
    return operator if isinstance(operator, Operator) else OPERATORS[choose("operator", operator, OPERATORS)]
