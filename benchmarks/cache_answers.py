"""Answers for the cache benchmark's scripted bank, in three styles. A model wrote them all."""

import random

WORDINGS = """
card_arrival | Your card has been posted. If it is overdue, track the parcel in the app or ask us to send it again. | Sorry that it hasn't turned up. Check the tracking link, and we can reissue it if the post lost it. | Still waiting? See where the envelope is under Delivery; a late card is replaced free.
card_linking | To link a card you already have, open Cards, choose Link and type its number. | Found your card again? Add it back to the app by entering the digits on it. | An existing card can be connected to your account from the Cards tab.
exchange_rate | We use the interbank exchange rate, which follows the market through the day. | Rates come from the live currency markets, and the app shows the current one. | What you get is the real mid-market price, updated constantly.
card_payment_wrong_exchange_rate | A card purchase is converted at the rate when it settles, which may differ from the day you paid. | If the shop billed you in your home currency, its own poorer rate applied to that purchase. | The merchant may have done the conversion for your payment; always choose local currency at the till.
extra_charge_on_statement | That small extra charge is a temporary check on your card and will be returned. | The odd pound or dollar on your statement is a verification hold that drops off. | Merchants sometimes take a tiny test amount. You will get it back automatically.
pending_cash_withdrawal | A cash withdrawal stays pending until the ATM's bank confirms it, usually within days. | The machine's owner has not settled it yet, so your withdrawal shows as in progress. | Cash that you took out can be listed as pending for up to a week.
fiat_currency_support | You can hold and exchange all major fiat currencies in your account. | We support dozens of currencies, including dollars, euros and pounds. | Balances may be kept in most national currencies; the app has the full list.
card_delivery_estimate | Delivery of a new card takes about a week, or less with express shipping. | Expect it within several working days; faster courier delivery can be chosen. | Shipping time depends on your country, and an estimated date appears when you order.
automatic_top_up | Turn on auto top-up in the app and choose the balance at which we add money. | Your account can refill itself whenever funds run low: set that under Top-up. | Automatic top-ups are available, with a threshold and an amount that you pick.
card_not_working | If your physical card does not work, check that it is not frozen or damaged. | Try unfreezing the card and using the chip; if it is broken we will swap it. | A card that fails everywhere is probably faulty, so request a replacement.
exchange_via_app | To exchange money, tap Exchange in the app, pick the currencies and confirm. | You can convert between currencies instantly on the Exchange screen. | Choose what to sell and what to buy in the app, then enter an amount.
lost_or_stolen_card | Freeze your lost or stolen card in the app right away, then order a new one. | Report the card missing and we will cancel it so nobody can use it. | Sorry about the theft or loss. Block it now; a replacement will follow.
age_limit | You must be an adult to open an account. | Accounts are for people aged eighteen and over, so children cannot have one. | There is a minimum age: minors are not able to sign up.
pin_blocked | Your PIN is blocked after too many wrong tries; unblock it in the card settings. | Entering the wrong code repeatedly locks it. Tap Unblock PIN to get more attempts. | You can reset the failed attempts counter from the app and use the card again.
contactless_not_working | If contactless fails, make one chip and PIN payment to reactivate it. | Tapping stops working after a spending cap; insert the card once to restore it. | Check that contactless is switched on in your security settings.
top_up_by_bank_transfer_charge | Topping up by bank transfer is free on our side, though SWIFT banks may charge. | We take no fee for SEPA or other incoming transfers. | Adding money from your bank costs nothing, apart from any intermediary's charges.
pending_top_up | A pending top-up is still being processed and normally completes within the hour. | The money you added is on its way; it is waiting for your bank's confirmation. | Top-ups can show as pending for a short while before reaching your balance.
cancel_transfer | A transfer cannot be cancelled once sent; ask the recipient to return it. | If it has already gone out we are unable to stop it, so contact the payee quickly. | Only scheduled payments can be called off. Completed ones are final.
top_up_limits | Your top-up limit is shown in the app and rises once you are verified. | There is a cap on how much you can add each day. | The maximum that you may load depends on your account level.
wrong_amount_of_cash_received | If the ATM gave you the wrong amount of cash, file a dispute and we will recover the difference. | Sorry the machine short-changed you. Send us the receipt and we will claim the rest. | We can raise a chargeback for notes that were not dispensed.
card_payment_fee_charged | A fee on a card payment is usually the merchant's surcharge or a weekend markup. | Paying by card is free with us, but some shops add their own charge. | That purchase carried a fee because it was over your free allowance.
transfer_not_received_by_recipient | If the recipient has not received your transfer, check their details and allow a few days. | The money has left us; the payee's bank may still be crediting it. | Send the other person the payment confirmation so that their bank can trace it.
supported_cards_and_currencies | You can top up with Visa or Mastercard in any supported currency; Amex is not accepted. | Most debit and credit cards work for adding money, except American Express. | The Top-up screen lists which cards and currencies we take.
getting_virtual_card | Get a virtual card instantly under Cards by choosing Add virtual card. | A digital card is created in the app in seconds, and its details appear there. | You can order one for online use from the Cards tab at no cost.
card_acceptance | Your card is accepted wherever you see the Mastercard or Visa logo. | You can pay at almost any shop or website worldwide. | Nearly all merchants take it, at home and abroad.
top_up_reverted | Your top-up was reverted by your card issuer and the money returns to that card. | The issuing bank cancelled the top-up, so the funds went back where they came from. | When added money vanishes, it has been reversed for security reasons.
balance_not_updated_after_cheque_or_cash_deposit | Cash and cheque deposits take several days to clear before your balance updates. | Your deposit will show once the cheque or cash has been processed. | Keep the paying-in slip; if it is not credited next week we will trace it.
card_payment_not_recognised | If you do not recognise a card payment, freeze the card and dispute it. | Merchants may trade under another name; if that purchase wasn't you, report fraud. | We will investigate the unknown payment and refund it if it was unauthorised.
edit_personal_details | Edit your name, address or phone number under Profile, Personal details. | Moved house or changed name? Update it in your profile. | Your information can be amended in the account settings.
why_verify_identity | We verify identity because the law requires it and it prevents fraud. | Regulations oblige us to know our customers before they use the account fully. | The check protects you and guards against money laundering.
unable_to_verify_identity | If verification fails, retake the photo in good light with a valid document. | Sorry your ID was not accepted. Make sure it is sharp and unexpired, then retry. | Trouble with the identity check is usually a blurry picture; support can review it.
get_physical_card | Your PIN is shown in the app under Cards, Show PIN. | We do not post the PIN; view it in the card settings. | Look in the Cards tab to reveal your secret code.
visa_or_mastercard | We issue both Visa and Mastercard, depending on your region. | The card network is assigned by country, so you cannot pick one. | You may get either scheme, and both work the same way.
topping_up_by_card | To top up by card, tap Add money and enter your card details. | Funds added with a debit card appear in your balance straight away. | Choose Top-up, then Card, and confirm the amount.
disposable_card_limits | Disposable cards are limited to a handful of payments a day. | You can hold one single-use card at a time, with a daily cap on uses. | There are restrictions: throwaway cards do not work for subscriptions.
compromised_card | If someone may have your card details, freeze the card and we will replace it. | Suspect fraud? Terminate the card now so that the stolen numbers are useless. | Block it immediately and review recent activity for misuse.
atm_support | You can withdraw at any ATM that shows your card's logo. | Almost all cash machines worldwide accept the card. | The map in the app finds the nearest cashpoint.
direct_debit_payment_not_recognised | If you do not recognise a direct debit, cancel the mandate and dispute it. | Unknown debits are covered by the Direct Debit Guarantee, so we can reclaim it. | Check whether it is an old subscription; otherwise we will reverse the collection.
passcode_forgotten | Tap Forgot passcode on the login screen to reset it. | Locked out of the app? We will text you a link to choose a new password. | You can set a fresh login code after confirming who you are.
declined_cash_withdrawal | A declined withdrawal usually means a low balance or an ATM limit. | The machine refused you cash; check that withdrawals are enabled and try another. | Make sure you have enough funds and have not hit the daily cash cap.
pending_card_payment | A card payment stays pending until the merchant collects it, usually within a week. | The shop has reserved the money but has not finalised your purchase. | Purchases show as pending for some days and then settle or are released.
lost_or_stolen_phone | If your phone is lost or stolen, log in on another device and block access. | Contact us and we will sign the missing handset out of your account. | Without your mobile, use the website to secure everything.
request_refund | To get a refund, contact the merchant; we cannot cancel a purchase. | Only the seller can return your money for an order. | Ask the shop first, and open a dispute if they refuse.
declined_transfer | Your transfer was declined; check your balance and limits, then try again. | We refused that transfer for security or lack of funds. | A rejected transfer shows its reason when you tap it.
Refund_not_showing_up | A refund can take over a week to show after the merchant issues it. | If the seller has refunded you, the money should appear on your statement soon. | Cannot see it yet? Get the refund reference from the shop and we will trace it.
declined_card_payment | A card payment is declined when funds are low or the card is frozen. | Tap the refused purchase in the app to see why it did not go through. | Check your balance, spending cap and card details, then pay again.
pending_transfer | A pending transfer is still being processed and should complete within days. | Your transfer is in progress and awaiting the banks' checks. | That status clears by itself when the other bank confirms.
terminate_account | To close your account, withdraw your money and choose Close account in settings. | Sorry to see you go. You can delete the account from your profile. | Empty your balance and we will end your membership.
card_swallowed | If an ATM kept your card, freeze it and order a replacement. | Machines destroy cards that they swallow, so you will need a new one. | Ask the cashpoint's owner to return it, or block it in the app.
transaction_charged_twice | If you were charged twice, the duplicate is normally reversed within a week. | One of the double charges should drop off; otherwise dispute it. | Ask the merchant to void the repeated transaction.
verify_source_of_funds | You can see and verify the source of your funds in the account history. | We may ask for a payslip to show where your money comes from. | Each incoming amount lists its origin when you tap it.
transfer_timing | Transfers take a day within Europe and up to a week from elsewhere. | How long it takes depends on the country, typically a few working days. | Local payments arrive in hours; international ones are slower.
reverted_card_payment? | A reverted card payment was cancelled by the merchant, and the money is back with you. | The seller did not collect that payment, so it was returned to your balance. | Your purchase was reversed; contact the shop to pay again.
change_pin | Change your PIN at any ATM that offers PIN services. | To pick a new PIN, insert your card in a cash machine and follow the menu. | A different code can be set at most bank cashpoints.
beneficiary_not_allowed | Some beneficiaries are not allowed because of country or account restrictions. | We cannot send money to that payee; check that their account type is supported. | Transfers to certain recipients are barred by regulation.
transfer_fee_charged | A transfer fee comes from intermediary banks on international payments. | The recipient got less because banks along the way took a cut. | Sending money abroad can carry a charge, shown before you confirm.
receiving_money | To receive money or your salary, share your account details with the sender. | Friends and employers can pay you using the numbers under Account. | Yes, you can get paid here, in any supported currency.
failed_transfer | A transfer fails when the details are wrong; correct them and send it again. | It did not go through, and the money has been returned to you. | Check the account number, since the receiving bank bounced the payment.
transfer_into_account | To transfer money into your account, send it from your bank to the details in the app. | Choose Add money, then Bank transfer, and copy the reference. | Fund your balance by wiring from your other bank.
verify_top_up | Verify your top-up with the code shown on your card's bank statement. | The verification code is next to the top-up in your other banking app. | We confirm that the card is yours with a short code in the transaction's description.
getting_spare_card | You can order a spare card in the app for a small fee. | Extra cards for the same account are available under Cards. | A second card, for you or family, can be added at any time.
top_up_by_cash_or_cheque | We do not accept top-ups by cash or cheque. | Notes and cheques cannot be paid in; use a card or a transfer. | Sorry, only electronic ways of adding money are supported.
order_physical_card | Order a physical card under Cards; a delivery fee may apply. | To get a real plastic card, request one in the app and give your address. | We ship cards to most places once you ask for one.
virtual_card_not_working | If your virtual card is rejected, check that it is active and the details are right. | Some merchants refuse virtual or disposable cards; try generating a new one. | A digital card that fails may be frozen or already used.
wrong_exchange_rate_for_cash_withdrawal | The ATM applied its own exchange rate to your withdrawal; decline conversion next time. | You got less cash abroad because the machine converted the currency. | Always withdraw in local money to get our rate.
get_disposable_virtual_card | Get a disposable virtual card under Cards; its number changes after each use. | Single-use cards protect online shopping and are created in the app. | Choose Add card, then Disposable, for details that work once.
top_up_failed | Your top-up failed because your bank declined it; check the card and retry. | Adding money did not work, so ask your issuer or use another card. | A rejected top-up usually means wrong details or insufficient funds.
balance_not_updated_after_bank_transfer | An incoming bank transfer can take a few days to show in your balance. | The money you sent to your account has not reached us yet; check the reference. | Your balance will update as soon as the transfer lands.
cash_withdrawal_not_recognised | If you did not make that cash withdrawal, freeze your card and report it. | Someone may have used your card at an ATM; we will investigate. | Block the card now and dispute the unknown cash transaction.
exchange_charge | Exchanging currency is free up to a monthly allowance, then a small fee applies. | Conversions cost nothing on weekdays within your plan's limit. | Frequent exchangers pay a little commission, or less on a paid plan.
top_up_by_card_charge | Topping up by card is free for European cards; others carry a fee. | Adding money with an international card costs a small percentage. | Any charge for card top-ups is shown before you confirm.
activate_my_card | Activate your card in the app by tapping Activate and entering its number. | When the new card arrives, switch it on from the Cards tab. | Your first chip and PIN purchase makes it ready to use.
cash_withdrawal_charge | Cash withdrawals are free up to a monthly allowance, then a fee applies. | You were charged because you passed your free ATM limit. | Some cash machines add their own fee for taking out money.
card_about_to_expire | Before your card expires, order its replacement in the app. | We send a new card shortly before the expiry date. | Renewal is free when the old one is about to run out.
apple_pay_or_google_pay | You can top up with Apple Pay or Google Pay from the Add money screen. | Mobile wallets are supported; make sure that your card is set up in the wallet. | Pick your phone's or watch's pay service as the top-up method.
verify_my_identity | To verify your identity, upload a photo of your ID and a selfie. | You will need a passport or driving licence for the identity check. | Go to Profile and follow the steps to scan your document.
country_support | We are available to residents of the UK and most of Europe. | Accounts and cards are offered only in supported countries, listed on our site. | Whether you can join depends on where you live.
"""  # noqa: E501
ANSWERS = {
    intent: wordings
    for intent, *wordings in (line.split(" | ") for line in WORDINGS.strip().splitlines())
}
OPENINGS = ["", "Thanks for asking. ", "Sure. ", "Happy to help! ", "Good question. "]
CLOSINGS = ["", " Anything else?", " Hope that helps.", " Let me know if you need more."]
TEMPLATES = [
    "Here is what to do about {}.",
    "For {}, please follow the steps in our guide.",
    "Our help page on {} explains this.",
    "This is about {}: the app will take you through it.",
]
STYLES = {
    "varied": "one answer, with 20 openings and closings",
    "templated": "the intent's name in 4 sentences that all intents share",
    "rewritten": "3 answers written apart, with 20 openings and closings",
}


def answer(intent: str, style: str, chance: random.Random) -> str:
    if style == "templated":
        return chance.choice(TEMPLATES).format(intent.replace("_", " ").rstrip("?").lower())
    body = ANSWERS[intent][0] if style == "varied" else chance.choice(ANSWERS[intent])
    return chance.choice(OPENINGS) + body + chance.choice(CLOSINGS)
