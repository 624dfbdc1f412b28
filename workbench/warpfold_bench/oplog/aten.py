"""Which of aten's ops reduce or index, whether or not warpfold has them. Coverage is counted against this list.

It holds the ops that reach a kernel: those that PyTorch decomposes first, such as `cross_entropy_loss`, are in no log.
Ops over windows (pooling, convolution), products of matrices, attention and slicing are other kinds of work.
"""

_BY_KIND = {
    "reductions": """
        all any amax amin aminmax _aminmax argmax argmin count_nonzero linalg_vector_norm linalg__powsum logsumexp max
        mean min nansum norm native_norm prod std std_mean sum var var_mean trace dot vdot dist hash_tensor allclose
        equal _is_all_true _is_any_true _foreach_norm _foreach_max _foreach_powsum
    """,
    "softmax": """
        _softmax _softmax_backward_data _log_softmax _log_softmax_backward_data _safe_softmax _masked_softmax
        _masked_softmax_backward
    """,
    "norms": """
        native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward native_group_norm
        native_group_norm_backward native_batch_norm native_batch_norm_backward _native_batch_norm_legit
        _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _batch_norm_with_update
        _batch_norm_with_update_functional _batch_norm_no_update batch_norm_backward cudnn_batch_norm
        cudnn_batch_norm_backward miopen_batch_norm miopen_batch_norm_backward batch_norm_stats batch_norm_update_stats
        batch_norm_gather_stats batch_norm_gather_stats_with_counts batch_norm_backward_reduce _weight_norm_interface
        _weight_norm_interface_backward renorm embedding_renorm
    """,
    "losses": """
        nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward mse_loss huber_loss smooth_l1_loss
        binary_cross_entropy binary_cross_entropy_with_logits soft_margin_loss multi_margin_loss
        multi_margin_loss_backward multilabel_margin_loss_forward multilabel_margin_loss_backward _ctc_loss
        _ctc_loss_backward _cudnn_ctc_loss
    """,
    "indexing": """
        embedding embedding_dense_backward index _unsafe_index _unsafe_masked_index index_select gather take index_put
        _index_put_impl _unsafe_index_put _unsafe_masked_index_put_accumulate put index_add index_copy index_fill
        index_reduce scatter scatter_add scatter_reduce masked_select masked_scatter masked_scatter_backward nonzero
        nonzero_static repeat_interleave
    """,
    "segments and histograms": """
        _embedding_bag _embedding_bag_forward_only _embedding_bag_backward _embedding_bag_dense_backward
        _embedding_bag_per_sample_weights_backward segment_reduce _segment_reduce_backward bincount histc histogram
        _histogramdd_from_bin_cts _histogramdd_from_bin_tensors
    """,
    "order and scans": """
        topk sort kthvalue median nanmedian mode _unique _unique2 unique_dim unique_consecutive unique_dim_consecutive
        multinomial searchsorted bucketize isin cumsum cumprod cummax cummin _cummax_helper _cummin_helper logcumsumexp
        _logcumsumexp
    """,
}
NAMES = frozenset(name for names in _BY_KIND.values() for name in names.split())
_ELEMENTWISE = {f"aten.{name}.{overload}" for name in ("max", "min") for overload in ("other", "out")}


def reduces_or_indexes(operator: str) -> bool:
    """Of a name such as `aten.scatter_add_.default`."""
    namespace, _, rest = operator.partition(".")
    return namespace == "aten" and rest.partition(".")[0].removesuffix("_") in NAMES and operator not in _ELEMENTWISE
