/* Bytes to tokens. A token's text is its span of the source, so none carries a value. */
%option reentrant extra-type="Parser *" prefix="evt_yy"
%option 8bit never-interactive nodefault noyywrap noinput nounput warn

%top{
#include "syntax/grammar.tab.h"
}

%{
#define YY_DECL int scan(void *yyscanner)
#define YY_USER_ACTION yyextra->offset += yyleng;
%}

DIGITS    [0-9]+
HEX       [0-9A-Fa-f]+
EXPONENT  [eE][-+]?{DIGITS}
FLOAT     ({DIGITS}"."[0-9]*|"."{DIGITS}){EXPONENT}?|{DIGITS}{EXPONENT}
NAME      [A-Za-z_][A-Za-z0-9_]*
TAIL      [\x80-\xbf]

%%

[ \t\f\v]+  ;
"#"[^\r\n]* check_comment(yyextra, (Span){yyextra->offset - yyleng, yyextra->offset});
[\r\n]      return TOK_NEWLINE;

"allow"     return TOK_ALLOW;
"and"       return TOK_AND;
"const"     return TOK_CONST;
"fn"        return TOK_FN;
"kernel"    return TOK_KERNEL;
"not"       return TOK_NOT;
"or"        return TOK_OR;
"schedule"  return TOK_SCHEDULE;
"when"      return TOK_WHEN;
{NAME}      return TOK_NAME;

{DIGITS}    |
0[xX]{HEX}  return TOK_INTEGER;
{FLOAT}     return TOK_FLOAT;

\"[^"\r\n\0]*\" |
'[^'\r\n\0]*'   return TOK_STRING;

"->"                        return TOK_ARROW;
"=="|"!="|"<"|"<="|">"|">=" return TOK_COMPARISON;
"<<"|">>"                   return TOK_SHIFT;
"//"|"%"                    return TOK_DIVISION;
[-+*/@&|^=.,:;(){}\[\]]     return yytext[0];

    /* What other languages have is read too, so that a message can translate it. */
"&&"        return TOK_AND;
"||"        return TOK_OR;
"!"|"~"     return TOK_INVERT;
"**"        return TOK_POWER;
"..."       return TOK_ELLIPSIS;
"?"         return '?';

"/*"([^*\0]|"*"+[^*/\0])*"*"*"/"?  |
\"{3}(\"{0,2}[^"\0])*\"{0,3}       |
'{3}('{0,2}[^'\0])*'{0,3}          return TOK_BLOCK_COMMENT;

    /* Mistakes, each matched whole. report_bad_token tells them apart. */
({DIGITS}|{FLOAT})[A-Za-z0-9_.]+     |
["'][^"'\r\n]*                       |
"\xe2\x80\x9c"[ !#-~]*"\xe2\x80\x9d" |
[\xc2-\xdf]{TAIL}                    |
[\xe0-\xef]{TAIL}{2}                 |
[\xf0-\xf4]{TAIL}{3}                 |
.                                    return TOK_YYerror;

%%
