"""Reads evt's items and statements into nested tuples. It shares nothing with evtc."""

import re
from collections import namedtuple

Call = namedtuple("Call", "name args labelled")  # an operator is one too
Pick = namedtuple("Pick", "whole places")
Assignment = namedtuple("Assignment", "name places value")
Function = namedtuple("Function", "parameters body")  # a const has None for parameters

TOKEN = re.compile(r"0x\w+|\d[\d.]*(?:e[-+]?\d+)?|\w+|//|<<|>>|[<>=!]=|->|\n|\S")
LEVELS = [
    "or",
    "and",
    "not",
    "== != < <= > >=",
    "|",
    "^",
    "&",
    "<< >>",
    "+ -",
    "* / // %",
    "neg",
    "@",
]
BINDING = {sign: level for level, signs in enumerate(LEVELS) for sign in signs.split()}


class Parser:
    def __init__(self, text):
        self.tokens, depth = [], 0
        for token in TOKEN.findall(re.sub(r"#.*|\.T\b", "", text)):
            depth += (token in "([") - (token in ")]")
            if token != "\n" or not depth:
                self.tokens.append(token)
        self.tokens.reverse()

    def peek(self, ahead=0):
        return self.tokens[-1 - ahead] if ahead < len(self.tokens) else None

    def takes(self, token):
        return self.peek() == token and self.tokens.pop()

    def skip_past(self, token):
        while self.tokens.pop() != token:
            pass

    def arguments(self, end):
        args, labelled = [], []
        while not self.takes(end):
            if self.peek(1) == "=":
                label, _ = self.tokens.pop(), self.tokens.pop()
                labelled.append((label, self.expression()))
            else:
                args.append(self.expression())
            self.takes(",")
        return args, labelled

    def operand(self):
        token = self.tokens.pop()
        if token in ("-", "not"):
            name = "neg" if token == "-" else token
            return Call(name, [self.expression(BINDING[name])], [])
        if token == "(":
            (value,), _ = self.arguments(")")
        else:
            value = Call(token, *self.arguments(")")) if self.takes("(") else token
        while self.takes("["):
            value = Pick(value, self.arguments("]")[1])
        return value

    def expression(self, least=0):
        value = self.operand()
        while BINDING.get(self.peek(), -1) >= least:
            sign = self.tokens.pop()
            value = Call(sign, [value, self.expression(BINDING[sign] + 1)], [])
        return value

    def body(self):
        self.skip_past("{")
        statements = []
        while (name := self.tokens.pop()) != "}":
            if name == "schedule":
                self.skip_past("}")
            elif self.peek() == "(":
                self.skip_past(")")
            elif name not in "\n;":
                places = self.arguments("]")[1] if self.takes("[") else []
                self.skip_past("=")
                statements.append(Assignment(name, places, self.expression()))
        return statements


def parse(text):
    """The const and fn items by name, and the kernels' statements by name."""
    parser, items, kernels = Parser(text), {}, {}
    while parser.tokens:
        word = parser.tokens.pop()
        if word == "kernel":
            name = parser.tokens.pop()
            kernels[name] = parser.body()
        elif word in ("const", "fn"):
            name = parser.tokens.pop()
            parameters = parser.arguments(")")[0] if parser.takes("(") else None
            parser.skip_past("=")
            items[name] = Function(parameters, parser.expression())
    return items, kernels
