"""The test files that run on GPUs as well, unchanged, inside `with wb.device("gpu:0"):`."""

SLOW = "it takes too long on the stand-in"
# For each file, the tests that stay on the host, and why.
SUITES = {
    "core/test_traps.py": {
        "test_depth": "a million ops take too long on the stand-in",
        "test_a_ufunc_with_no_rule_cannot_overwrite_a_recorded_value": "CuPy has no negative.at",
        "test_escapes_raise_while_recording_and_work_outside": "NumPy imports no GPU's DLPack",
        "test_no_exit_gives_writable_access": "NumPy imports no GPU's DLPack",
        "test_what_is_no_escape": "repr names the device",
    },
    "core/test_random_programs.py": {},
    "core/test_transforms.py": {},
    "core/test_training_steps.py": {},
    "core/test_mxnet_values.py": {},
    "custom/test_function.py": {
        "test_a_constant_in_any_position": "one constant is made on the host at import",
        "test_user_code_cannot_write_to_recorded_values": "on a GPU it writes to a copy",
        **dict.fromkeys(
            [
                "test_scipy_in_both_directions",
                "test_history_is_not_lost_silently",
                "test_a_reused_buffer_as_output_saved_value_and_gradient",
                "test_writes_after_use",
            ],
            "its own code mixes NumPy arrays with the CuPy ones that it is given",
        ),
    },
    "custom/test_second_derivatives.py": dict.fromkeys(
        [
            "test_settings_and_discrete_state_are_fine",
            "test_hidden_state_is_an_error",
            "test_a_buffer_refilled_with_the_same_values_is_still_hidden_state",
            "test_leaving_numpy_in_backward_is_an_error",
            "test_state_out_of_the_tapes_sight_is_an_error",
            "test_deliberately_different_backwards_keep_working",
            "test_kinks_ties_and_random_draws_are_not_taken_for_hidden_state",
        ],
        "its own code mixes NumPy arrays with the CuPy ones that it is given",
    ),
    "custom/test_operator.py": {},
    "custom/test_mxnet_values.py": {},
    "custom/test_inspection.py": {},
    "control/test_eager.py": {},
    "control/test_loop_state.py": {},
    "control/test_traced.py": {},
    "control/test_opening.py": {},
    "cached/test_calls.py": {
        "test_an_interrupted_trace": "it looks at the type of a raw value",
        "test_filling_a_buffer_costs_only_the_rows": SLOW,
        "test_a_sweep_in_worker_processes": "the default device is per process",
    },
    "cached/test_staleness.py": {},
    "test_nn.py": {},
    "test_optim.py": {},
    "test_random.py": {
        "test_one_stream_for_all_threads_apart_from_numpys": "the default device is per thread"
    },
    "test_checking.py": {},
    "test_numpy_module.py": {},
    "ops/test_array_routines.py": {"test_products_are_exact_at_zeros_to_third_order": SLOW},
    "ops/test_linear_algebra.py": {
        "test_third_derivative_of_det_at_zero_is_the_sign_of_each_permutation": SLOW
    },
    "inspection/test_nodes.py": {},
    "inspection/test_loop_gradients.py": {},
    "inspection/test_stepper.py": {},
    "inspection/test_what_if.py": dict.fromkeys(["test_every_op", "test_random_programs"], SLOW),
    "inspection/test_loops.py": {"test_random_programs": "it tests the reading of source code"},
    "inspection/test_monitor_callbacks.py": {},
    "inspection/test_monitor_statistics.py": {},
    "inspection/test_diagnosis_non_finite.py": {},
    "inspection/test_diagnosis_models.py": {},
    "view/test_widget.py": {"test_a_long_loop_is_scrubbed_and_stepped_in_small_messages": SLOW},
    "view/test_widget_debugging.py": {},
}


def runs_on_devices(path, test=None):
    """`path` is that of a file or a folder, from tests/."""
    if test is None:
        return any(each == path or each.startswith(f"{path}/") for each in SUITES)
    return path in SUITES and test not in SUITES[path]
