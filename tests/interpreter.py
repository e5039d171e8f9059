"""Spares Triton's interpreter two kinds of work that change no result, and take half of its time."""

from dataclasses import replace
from functools import cache


@cache
def hasten():
    from triton.runtime import interpreter

    # Outside debug mode it computes each integer sum twice, and then drops the comparison.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=builder.options.debug)

    # It patches the language anew at each call inside a kernel. Once for each module of a launch will do.
    patch, run, patched = interpreter._patch_lang, interpreter.InterpretedFunction.run, set()

    def patch_once(function):
        if function.__module__ not in patched:
            patched.add(function.__module__)
            return patch(function)

    def run_afresh(*arguments, **options):
        patched.clear()
        return run(*arguments, **options)

    interpreter._patch_lang, interpreter.InterpretedFunction.run = patch_once, run_afresh
