import pytest

from metamesh.credentials import masked


def test_a_credential_is_masked_wherever_it_is_repeated():
    text = "Log in with password: Xk9mQ2vLp7z, and if Xk9mQ2vLp7z fails, tell me"
    assert masked(text) == "Log in with password: [masked], and if [masked] fails, tell me"


def test_text_about_credentials_is_left_alone():
    text = "Reset my password and set API_KEY=$OPENAI_API_KEY"
    assert masked(text) == text


@pytest.mark.parametrize(
    "text",
    [
        'print("Password is correct!")',
        r'printf("Password is incorrect!\n");',
        "Your token is EXPIRED!!",
        "The API key is **required**!",
        "Mind that the password is case-sensitive!",
    ],
)
def test_a_word_that_ends_a_sentence_about_a_credential_is_left_alone(text):
    assert masked(text) == text


@pytest.mark.parametrize(
    "form",
    ["My password is Winter2031!", "The password is Wel!come", 'The password is "Welcome!"', "pwd=Welcome!"],
)
def test_a_password_with_an_exclamation_mark_is_still_masked(form):
    assert "[masked]" in masked(form)


def test_very_many_credentials_are_masked_and_the_rest_of_the_text_kept():
    text = "".join(f"host{n} password=Xk9mQ2vL{n}\n" for n in range(300))
    assert masked(text) == "".join(f"host{n} password=[masked]\n" for n in range(300))
